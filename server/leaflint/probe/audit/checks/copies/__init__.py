"""Checks of what is copied from a model: kept states, averages of weights, checkpoints and adapters."""

from .adapters import Adapters
from .attributes import UnsavedAttributes
from .averages import Averages
from .counters import UnsavedCounters
from .kept_states import KeptStates
from .resuming import Resuming
from .unmatched import UnmatchedNames

CHECKS = (KeptStates, Averages, Resuming, UnsavedAttributes, UnsavedCounters, UnmatchedNames, Adapters)
