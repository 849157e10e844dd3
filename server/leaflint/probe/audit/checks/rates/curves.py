"""The course of a learning rate: as it was, or as a copy of its scheduler says that it will be."""

from __future__ import annotations

import builtins
import copy
import dis
import functools
import math
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from torch.optim import lr_scheduler

from ....quiet import no_warnings

NOTHING, LITTLE = 1e-7, 1e-4
"""The shares of its peak below which a learning rate trains nothing, and next to nothing."""
HORIZON = 4096
_FEWEST_STEPS = 3
_PURE_BUILTINS = (min, max, float, int, abs, pow, round, len, sum)
_WRITES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")


class Curve:
    """Takes the rate of each step in turn."""

    def __init__(self) -> None:
        self.steps = self.falls = 0
        self.peak = self.rate = 0.0
        self._at_nothing = self._at_little = 0

    def add(self, rate: float) -> None:
        self.steps, self.falls = self.steps + 1, self.falls + (rate < self.rate)
        self.peak, self.rate = max(self.peak, rate), rate
        self._at_nothing = self._at_nothing + 1 if rate < self.peak * NOTHING else 0
        self._at_little = self._at_little + 1 if rate < self.peak * LITTLE else 0

    def has_run_out(self) -> bool:
        """The tail of a long schedule may be nothing; more than a tenth of the run is a schedule that ran out."""
        return self._at_nothing >= max(_FEWEST_STEPS, self.steps // 10)

    def is_negative(self) -> bool:
        return self.rate < -self.peak * NOTHING

    def is_mostly_spent(self) -> bool:
        return self._at_little >= _FEWEST_STEPS and 2 * self._at_little > self.steps


def rates_of(torch_optimizer: Any) -> list[float]:
    """None at all if one is a tensor, which would have to be fetched from its device."""
    rates = [group.get("lr") for group in torch_optimizer.param_groups]
    return rates if all(isinstance(rate, (int, float)) for rate in rates) else []


def stated_length(scheduler: Any) -> int | None:
    """After how many steps a schedule says that it ends."""
    if type(scheduler) in (lr_scheduler.CosineAnnealingLR, lr_scheduler.OneCycleLR, lr_scheduler.PolynomialLR):
        own = vars(scheduler)
        length = own.get("T_max", own.get("total_steps", own.get("total_iters")))
    else:
        length = _keywords(scheduler).get("num_training_steps")
    return int(length) if isinstance(length, (int, float)) and 0 < length < math.inf else None


def counts_updates(scheduler: Any) -> bool:
    """Whether it is made to be stepped with each step of the optimizer."""
    return isinstance(scheduler, lr_scheduler.OneCycleLR) or "num_warmup_steps" in _keywords(scheduler)


def _keywords(scheduler: Any) -> dict[str, Any]:
    """The schedules of transformers are partial functions in a `LambdaLR`."""
    function = next(iter(vars(scheduler).get("lr_lambdas", ())), None)
    return function.keywords if isinstance(function, functools.partial) else {}


def forecast(scheduler: Any) -> list[float]:
    """The highest rate among the groups after each further step. Empty unless stepping a copy can change nothing."""
    parts = _parts(scheduler)
    if not rates_of(scheduler.optimizer) or not all(map(_is_predictable, parts)):
        return []
    groups = [{**group, "params": ()} for group in scheduler.optimizer.param_groups]
    stand_in = SimpleNamespace(param_groups=groups, defaults=scheduler.optimizer.defaults, step=None)
    twin = _copy(scheduler, stand_in)
    step = getattr(type(twin).step, "__wrapped__", type(twin).step)  # The probe's own wrapper would report it.
    rates: list[float] = []
    with no_warnings():
        try:
            while len(rates) < HORIZON:
                step(twin)
                rates.append(float(max(group["lr"] for group in groups)))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            pass  # The schedule has no value past its end.
    return rates


def _parts(scheduler: Any) -> list[Any]:
    return [scheduler, *(part for inner in vars(scheduler).get("_schedulers", ()) for part in _parts(inner))]


def _copy(scheduler: Any, stand_in: Any) -> Any:
    twin = copy.copy(scheduler)
    twin.optimizer = stand_in
    if "_schedulers" in vars(twin):
        twin._schedulers = [_copy(inner, stand_in) for inner in twin._schedulers]
    return twin


def _is_predictable(scheduler: Any) -> bool:
    own = vars(scheduler)
    if type(scheduler).__module__ != lr_scheduler.__name__ or "patience" in own or own.get("_scale_fn_custom"):
        return False
    return all(map(_is_pure, own.get("lr_lambdas", ())))


def _is_pure(value: Any, depth: int = 3) -> bool:
    """Whether it is a number, or a function that can reach nothing but numbers and arithmetic."""
    if value is None or value is math or type(value) in (int, float, bool, str):
        return True
    if any(value is one for one in _PURE_BUILTINS) or any(value is one for one in vars(math).values()):
        return True
    if type(value) in (list, tuple):
        return all(_is_pure(item, depth) for item in value)
    if type(value) is functools.partial:
        return _is_pure((value.func, value.args, *value.keywords.values()), depth)
    if type(value) is not FunctionType or not depth:
        return False
    instructions = list(dis.get_instructions(value))
    has_inner_code = any(isinstance(constant, CodeType) for constant in value.__code__.co_consts)
    if has_inner_code or any(one.opname.startswith(_WRITES) for one in instructions):
        return False
    names = [one.argval for one in instructions if one.opname == "LOAD_GLOBAL"]
    reached = [value.__globals__.get(name, vars(builtins).get(name)) for name in names]
    reached += [cell.cell_contents for cell in value.__closure__ or ()]
    reached += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    attributes = {one.argval for one in instructions if one.opname in ("LOAD_ATTR", "LOAD_METHOD")} - set(vars(math))
    # Settings come as `args.epochs`. Any other attribute could be a method that changes its object.
    holders = [one for one in reached if not callable(one) and not attributes.isdisjoint(getattr(one, "__dict__", ()))]
    settings = [vars(holder).get(name, holder) for holder in holders for name in attributes]
    rest = [one for one in reached if not any(one is holder for holder in holders)]
    return bool(holders or not attributes) and _is_pure((*settings, *rest), depth - 1)
