"""The guesses about an unknown object's role that its class would settle."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption, TypeClaim

_CLASSES: Final = {
    "an optimizer": frozenset({"torch.optim.optimizer.Optimizer"}),
    "a learning-rate scheduler": frozenset(
        {"torch.optim.lr_scheduler.LRScheduler", "torch.optim.lr_scheduler._LRScheduler"}
    ),
}


def is_a_scheduler(call: Site) -> Presumption:
    """Of the object whose method is called there."""
    return _about_the_receiver(call, "a learning-rate scheduler")


def is_an_optimizer(call: Site) -> Presumption:
    return _about_the_receiver(call, "an optimizer")


def _about_the_receiver(call: Site, role: str) -> Presumption:
    match call.node:
        case ast.Call(ast.Attribute(receiver)):
            claim = TypeClaim(call.at(receiver), _CLASSES[role])
            return Presumption(Ground.GUESSED, f"if `{ast.unparse(receiver)}` is {role}", claim)
    return Presumption(Ground.GUESSED, f"if this is {role}")
