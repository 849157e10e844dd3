"""Checks of how a loss is put together, and of how much each batch weighs in a step."""

from .accumulation import Accumulation
from .constants import ConstantTerms
from .doubled import DoubledTerms
from .draws import Draws
from .dropped import DroppedTerms
from .leaked import LeakedLosses
from .operands import LossOperands

CHECKS = (ConstantTerms, DoubledTerms, DroppedTerms, LossOperands, Draws, LeakedLosses, Accumulation)
