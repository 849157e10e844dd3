"""Why a parameter does not learn, although no gradient is lost on the way to it."""

from .frozen import Frozen
from .idle import Idle
from .rounding import Rounding
from .unfilled import Unfilled
from .zeros import Zeros

CHECKS = (Unfilled, Frozen, Zeros, Rounding, Idle)
