"""Follows a tensor back to the one whose memory it shares, or of which it is a multiple."""

from __future__ import annotations

from ....record.journal import Use
from ....record.recorder import PRODUCTS

SHARING = frozenset({"detach", ".data", "view", "view_as"})
SCALED = SHARING | PRODUCTS | {"to", "float", "cpu"}


def origin(use: Use, through: frozenset[str] = SHARING) -> Use:
    while True:
        operation = use.trace.made
        # Of the operands of a product, a single number is only its weight.
        operands = [one for one in operation.inputs if one.trace.shape == use.trace.shape]
        if operation.name not in through or len(operands) != 1:
            return use
        use = operands[0]
