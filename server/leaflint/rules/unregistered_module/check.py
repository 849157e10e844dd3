"""A layer that its module does not know of is never trained."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.interpreter.objects import classes
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.values import Instance, Seq, Table, Value
from leaflint.model.events import Backward, FlagSet, LayerCall, Optimizer, Returned, Stored
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import modules
from leaflint.model.optim.groups import held_by, is_open
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, Note, quoted
from leaflint.rules.evidence.stacks import runs_in, runs_under
from leaflint.rules.evidence.untrained import optimizer_over, untrained
from leaflint.rules.policy import Cost

CODE = "unregistered-module"
_ADOPTS = frozenset(
    {"parameters", "add_module", "register_module", "register_parameter", "setattr", "__setattr__", "Sequential"}
    | {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "state_dict", "load_state_dict"}
)
_START_NEUTRAL = frozenset({"LayerNorm", "GroupNorm", "RMSNorm"})
"""Their first weights change nothing, so a new one serves as the plain function."""


def check(trace: Trace) -> Iterator[Diagnosis]:
    if all(map(is_open, trace.of(Optimizer))):
        yield from _with_no_optimizer_in_sight(trace)
        yield from _parameters_thrown_away(trace)
    idle = untrained(trace)
    if not idle:
        yield from _thrown_away(trace)
        return
    blamed: set[Tensor] = set()
    for stored in trace.of(Stored):
        inside = [tensor for tensor in _contained(stored.value) if tensor in idle]
        if not inside or _is_hidden_on_purpose(stored):
            continue
        if (optimizer := optimizer_over(trace, stored.module)) is not None:
            blamed.update(inside)
            yield _in_plain_container(stored, "is never trained", _missed_by(optimizer))
    yield from _built_in_forward(trace, idle, blamed)


def _built_in_forward(trace: Trace, idle: dict[Tensor, Backward], blamed: set[Tensor]) -> Iterator[Diagnosis]:
    for call in trace.of(LayerCall):
        weights = [weight for weight in _weights_made_by_forward(call) if weight in idle]
        if not weights or not call.callers or not blamed.isdisjoint(weights):
            continue
        optimizer = optimizer_over(trace, call.callers[-1])
        if optimizer is not None and optimizer.site.time < call.layer.site.time:
            yield _built_too_late(call, _missed_by(optimizer))


def _thrown_away(trace: Trace) -> Iterator[Diagnosis]:
    """Layers that `forward` builds, uses with their random weights, and keeps nowhere."""
    for call in trace.of(LayerCall):
        weights = _weights_made_by_forward(call)
        if not weights or not all(w.ever_reached and not (w.writes or w.data_writes or w.lost_at) for w in weights):
            continue
        if any(weights[0] in held_by(optimizer) for optimizer in trace.of(Optimizer)):
            continue
        others = (s for s in trace.of(Stored) if s.site.time > call.layer.site.time)
        if not any(s.module is call.layer or weights[0] in _contained(s.value, depth=1) for s in others):
            yield _built_too_late(call, story=[])


def _parameters_thrown_away(trace: Trace) -> Iterator[Diagnosis]:
    """Parameters that `forward` makes from nothing, computes with, and keeps nowhere."""
    if not trace.of(Returned) or len(trace.of(Backward)) > 1:
        return
    for flag in trace.of(FlagSet):
        made, site = flag.tensor, flag.site
        if not made.is_parameter or made.owner or made.stored_at or made.lost_at:
            continue
        is_new = flag.source is not None and flag.source.requires_grad is False and flag.source.cut is None
        if is_new and runs_under(site, "forward") and not runs_under(site, "__init__"):
            yield Diagnosis(
                CODE,
                Cost.HARMS,
                "this `Parameter` is made during the forward pass, so it is never trained",
                site=site,
                label="starts anew on every call",
                event=flag,
                advice="make it in `__init__`",
                variant="parameter",
            )


def _weights_made_by_forward(call: LayerCall) -> list[Tensor]:
    site = call.layer.site
    is_built_by_caller = modules.state_of(site.frame.receiver) and site.frame.receiver is call.site.frame.receiver
    if not is_built_by_caller or not runs_under(site, "forward") or runs_in(site, "__init__"):
        return []
    return [value for value in call.layer.attributes.values() if isinstance(value, Tensor) and value.is_parameter]


def _built_too_late(call: LayerCall, story: list[Note]) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.WASTES if call.layer.cls.name in _START_NEUTRAL else Cost.HARMS,
        f"this `{call.layer.cls.name}` is built during the forward pass, so it is never trained",
        site=call.layer.site,
        label="gets new weights",
        event=call,
        story=story,
        advice="build it in `__init__`",
        variant="forward",
    )


def _with_no_optimizer_in_sight(trace: Trace) -> Iterator[Diagnosis]:
    """Layers that a constructor builds or is annotated to get, and leaves in a plain container and nowhere else."""
    for stored in trace.of(Stored):
        module = stored.module
        if not runs_under(stored.site, "__init__") or module.attributes.get(stored.name) is not stored.value:
            continue
        own = [t for t in _contained(stored.value) if t.is_parameter and t.requires_grad and not t.lost_at]
        own = [tensor for tensor in own if tensor.site.time > module.site.time or isinstance(tensor.site.node, ast.arg)]
        if not own or not module.built or _manages_its_own_parts(module, stored.name):
            continue
        inside = {part for layer in _layers_in(stored.value) for _, part in modules.descendants(layer)}
        holders = {other.module for other in trace.of(Stored)} - inside
        registered = {tensor for holder in holders for tensor in modules.tensors_below(holder)}
        if registered.isdisjoint(own):
            making = [(step, "made here") for step in own[0].site.stack() if step.frame.receiver is module]
            story = [note for note in making[:1] if note[0].statement is not stored.site.statement]
            yield _in_plain_container(stored, "is left out of `parameters()`, and is not trained", story)


def _manages_its_own_parts(module: Instance, name: str) -> bool:
    """Whether some method besides the constructor and `forward` may register or train what the attribute holds."""
    return any(
        method.name not in ("__init__", "forward") and name in facts_of(method).attributes and _adopts(method, name)
        for _, method in classes.methods_of(module.cls)
    )


def _adopts(method: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> bool:
    facts = facts_of(method)
    if name in facts.assigned and "grad" in facts.calls:
        return True  # It updates them by hand, as the inner loop of a meta-learner does.
    if method.name in _ADOPTS or syntax.is_generator(method) or not _ADOPTS.isdisjoint(facts.calls):
        # One that assigns items only fills the container.
        return not any(syntax.last_name(getattr(write, "value", None)) == name for write in facts.writes)
    returns = (each for each in syntax.statements_in(method.body) if isinstance(each, ast.Return))
    return any(isinstance(each.value, ast.Attribute) and each.value.attr == name for each in returns)


def _is_hidden_on_purpose(stored: Stored) -> bool:
    """`[teacher]` is the usual way to hold a module that was made elsewhere without adopting it."""
    parts = parts_of(stored.value)
    return len(parts) == 1 and isinstance(parts[0], Instance) and parts[0].site.time < stored.module.site.time


def _contained(value: Value, depth: int = 0) -> list[Tensor]:
    if isinstance(value, Seq | Table) and depth < 4:
        return [tensor for item in parts_of(value) for tensor in _contained(item, depth + 1)]
    if depth and isinstance(value, Instance) and modules.state_of(value):
        return modules.tensors_below(value)
    return [value] if depth and isinstance(value, Tensor) else []


def _layers_in(value: Value, depth: int = 0) -> list[Instance]:
    if isinstance(value, Seq | Table) and depth < 4:
        return [layer for item in parts_of(value) for layer in _layers_in(item, depth + 1)]
    return [value] if isinstance(value, Instance) else []


def _missed_by(optimizer: Optimizer) -> list[Note]:
    return [(optimizer.site, "this optimizer does not get those parameters")]


def _in_plain_container(stored: Stored, fate: str, story: list[Note]) -> Diagnosis:
    kind = "dict" if isinstance(stored.value, Table) else "list"
    return Diagnosis(
        CODE,
        Cost.HARMS,
        f"{quoted(stored.site, stored.site.node)} is a plain {kind}, so what it holds {fate}",
        site=stored.site,
        label="`parameters()` does not look inside",
        event=stored,
        story=story,
        advice="use `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`",
        variant=kind,
    )
