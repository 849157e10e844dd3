"""Checks of the learning rate, however it is set."""

from .by_hand import RatesByHand
from .lengths import ScheduleLengths
from .misdirected import MisdirectedRates
from .restarts import ScheduleRestarts

CHECKS = (RatesByHand, MisdirectedRates, ScheduleLengths, ScheduleRestarts)
