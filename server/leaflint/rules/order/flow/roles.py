"""Which receivers of an outline are optimizers, schedulers, scalers and models, and whom each backward serves."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from leaflint.index import signs
from leaflint.index.facts import facts_of
from leaflint.model.ops.opdata import optimizer_names
from leaflint.rules.order.flow.calls import Call, Kind
from leaflint.rules.order.flow.names import SELF, Key, holds
from leaflint.source.file import SourceFile


@dataclass(frozen=True, slots=True)
class Doubt:
    """What a call that is not in sight may do."""

    uses: bool = False
    clears: bool = False
    fills: bool = False
    scalers: tuple[Key, ...] = ()


class Roles:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        engines = {call.subject for call in self._of(Kind.BACKWARD) if getattr(call.node, "args", None)}
        steps = {call.subject: call for call in self._of(Kind.STEP)}
        self.engines = engines & steps.keys()
        """What gets both `backward(loss)` and `step()` clears by itself, and keeps its own windows."""
        steps = {key: call for key, call in steps.items() if key not in self.engines}
        self.scalers = {call.scaler for call in calls if call.scaler}
        self.cleared = {call.subject for call in self._of(Kind.CLEAR)}
        self.built = {key for key, call in steps.items() if _is_a_known_optimizer(call)}
        self.optimizers = {key for key, call in steps.items() if call.scaler or key in self.cleared | self.built}
        self.schedulers = {
            key: optimizer
            for key, call in steps.items()
            if key not in self.optimizers and (optimizer := self._optimizer_of_scheduler(call)) is not None
        }
        others = steps.keys() - self.optimizers - self.schedulers.keys()
        self._models = self._find_models()
        if not self.optimizers and len(others) == 1 and self.cleared <= self._models:
            self.optimizers, others = others, set()
        # An optimizer is cleared, if only through its model. So whatever else steps may be one only then.
        self.steppers = self.optimizers | (others if self.cleared - self.optimizers or not self.optimizers else set())
        self.served = {call: self._served_by(call) for call in self._of(Kind.BACKWARD)}
        self.clipped = {call: self._clipped_by(call) for call in self._of(Kind.CLIP)}
        self.doubts = {call: doubt for call in self._of(Kind.OTHER) if (doubt := self._doubt(call)) is not None}

    def is_own_model(self, clear: Call) -> bool:
        """Whether `model.zero_grad()` surely clears the one optimizer."""
        is_whole_model = clear.subject in self._models and not _is_a_part(clear.subject)
        return len(self.steppers) == 1 and self.cleared == {clear.subject} and is_whole_model

    def _of(self, *kinds: Kind) -> list[Call]:
        return [call for call in self._calls if call.kind in kinds]

    def _optimizer_of_scheduler(self, step: Call) -> Key | None:
        """Empty if it is not known."""
        for maker, scope in step.scope.makers(step.spelt) if step.spelt else ():
            given = (scope.key(each) for each in (*maker.args, *(keyword.value for keyword in maker.keywords)))
            dotted = signs.of(scope.file).imported(maker.func)
            if "lr_scheduler." in dotted or (dotted.startswith(("transformers", "diffusers")) and "schedule" in dotted):
                return next((each for each in given if each in self.optimizers), "")
        return None

    def _served_by(self, backward: Call) -> frozenset[Key]:
        """Those that step next, as the code is written, before another backward."""
        calls = [
            each
            for each in self._of(Kind.BACKWARD, Kind.STEP)
            if each.kind is Kind.BACKWARD or each.subject in self.steppers
        ]
        position = calls.index(backward)
        later = dropwhile(lambda each: each.kind is Kind.BACKWARD, [*calls[position:], *calls[:position]])
        stepping = frozenset(each.subject for each in takewhile(lambda each: each.kind is Kind.STEP, later))
        # Of several, one that has been unscaled already has all its gradients.
        earlier = self._calls[: self._calls.index(backward)]
        return stepping.difference(each.subject for each in earlier if each.kind is Kind.UNSCALE) or stepping

    def _clipped_by(self, clip: Call) -> frozenset[Key]:
        """Those that step after it and before another backward. If none does, it may be any."""
        later = takewhile(lambda each: each.kind is not Kind.BACKWARD, self._calls[self._calls.index(clip) :])
        stepping = self.steppers.intersection(each.subject for each in later if each.kind is Kind.STEP)
        return frozenset(stepping or self.steppers)

    def _find_models(self) -> set[Key]:
        found: set[Key] = set()
        for scope in {call.scope for call in self._calls}:
            calls = facts_of(scope.node).calls
            methods = (
                call.func for name in ("parameters", "named_parameters", "train") for call in calls.get(name, ())
            )
            found |= {scope.key(each.value) for each in methods if isinstance(each, ast.Attribute)}
        return found | {call.scope.key(call.spelt) for call in self._of(Kind.OTHER) if call.spelt}

    def _doubt(self, call: Call) -> Doubt | None:
        """A call that is made for its result is not relied on to clear, unless it is given the optimizer."""
        is_statement = call.is_whole_statement
        reached = [*call.given, *([call.subject] if call.subject and (is_statement or call.subject != SELF) else [])]
        scalers = tuple(each for each in self.scalers if any(holds(key, each) for key in reached))
        is_given_a_model = any(holds(key, each) for key in call.given for each in self._models | self.cleared)
        if scalers or any(holds(key, each) for key in reached for each in self.steppers):
            is_given_more = is_given_a_model or not (self.steppers | self.scalers).isdisjoint(call.given)
            # A bare hook may finish a step, but takes no part in the middle of one.
            return Doubt(uses=is_given_more or call.subject != SELF, clears=True, fills=True, scalers=scalers)
        if is_given_a_model or call.subject in self._models - {SELF}:
            return Doubt(uses=True, clears=is_statement, fills=is_statement)
        return Doubt(fills=True) if is_statement and not call.subject else None


def _is_a_part(key: Key) -> bool:
    """As `model.critic` is, unlike `model` and `self.model`."""
    return any(mark in key.removeprefix(f"{SELF}.") for mark in ".[(")


def _is_a_known_optimizer(step: Call) -> bool:
    makers = step.scope.makers(step.spelt) if step.spelt else ()
    return any(makes_an_optimizer(maker, step.scope.file) for maker, _ in makers)


def makes_an_optimizer(maker: ast.Call, file: SourceFile) -> bool:
    """One of torch's, or another package's version of it."""
    dotted = signs.of(file).imported(maker.func)
    return f"torch.optim.{dotted.rpartition('.')[2]}" in optimizer_names()
