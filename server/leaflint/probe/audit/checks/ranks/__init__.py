"""Checks across the processes of a job. They talk through `channel.py`, and never through the program's groups."""

from .batches import SameBatches
from .drift import Drift

CHECKS = (Drift, SameBatches)
