"""Checks of what is copied from a model: kept states, averages of weights, checkpoints and adapters."""

from .adapters import Adapters
from .attributes import UnsavedAttributes
from .averages import Averages
from .backups import Backups
from .counters import UnsavedCounters
from .fresh_optimizers import FreshOptimizers
from .kept_states import KeptStates
from .resuming import Resuming
from .undone_loads import UndoneLoads
from .unmatched import UnmatchedNames

CHECKS = (
    KeptStates,
    Backups,
    Averages,
    Resuming,
    FreshOptimizers,
    UnsavedAttributes,
    UnsavedCounters,
    UnmatchedNames,
    UndoneLoads,
    Adapters,
)
