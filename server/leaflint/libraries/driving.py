"""What the trainers of all frameworks do alike: they call the program's hooks, in loops of their own."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from leaflint.index.facts import facts_of
from leaflint.interpreter.evaluation import calls, functions
from leaflint.interpreter.objects import classes, containers, escape, iteration
from leaflint.interpreter.state.frames import Call, Frame
from leaflint.interpreter.state.values import (
    MISSING,
    Class,
    Extent,
    Instance,
    Items,
    Library,
    Seq,
    Symbol,
    Table,
    Value,
)
from leaflint.model.events import Kept
from leaflint.model.nn import modules
from leaflint.model.optim import optimizers
from leaflint.model.unknown import roles, shadows
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World


@dataclass(frozen=True, slots=True)
class Override:
    """A hook that the program defines."""

    owner: Class
    node: ast.FunctionDef | ast.AsyncFunctionDef

    @property
    def parameters(self) -> list[str]:
        return [parameter.arg for parameter, _, by_position in functions.parameters(self.node.args) if by_position][1:]


def override(instance: Instance, name: str) -> Override | None:
    return next((Override(*found) for found in classes.methods_of(instance.cls) if found[1].name == name), None)


def mentions(instance: Instance, *names: str) -> bool:
    """Whether the code of its class does."""
    return any(facts_of(cls.node).mentions(name) for cls in instance.cls.lineage if cls.node for name in names)


def call_hook(w: World, instance: Instance, name: str, node: ast.AST, *arguments: Value, **optional: Value) -> Value:
    """MISSING if the program does not define it. It gets those of `optional` that it asks for, wherever it does."""
    hook = override(instance, name)
    if hook is None:
        return MISSING
    rest = list(arguments)
    given = []
    for parameter in hook.parameters:
        if parameter not in optional and not rest:
            break
        given.append(optional[parameter] if parameter in optional else rest.pop(0))
    w.m.renew_budget()
    return calls.call_method(w.m, instance, name, Call(node, given + rest))


@contextmanager
def at_end_of(w: World, hook: Override | None, node: ast.AST) -> Iterator[ast.AST]:
    """What the framework does with a hook's result is shown where the hook returns it. Gives that place."""
    m = w.m
    if hook is None or hook.owner.frame is None:
        yield node
        return
    saved = m.frame, m.statement
    m.frame = Frame(hook.owner.frame.namespace, {}, caller=m.site(node), depth=m.frame.depth + 1)
    m.statement = functions.last_return(m, hook.node) or hook.node.body[-1]
    try:
        yield m.statement
    finally:
        m.frame, m.statement = saved


def each_batch(w: World, loader: Value, node: ast.AST, run: Callable[[Value, Value], object]) -> None:
    """`run` gets a batch and its index. The node stands for the loop."""

    def turn(batch: Value) -> bool:
        assert w.m.iteration is not None
        run(batch, iteration.counter(w.m, w.m.iteration.index, w.m.iteration, node))
        return True

    start = w.m.clock
    iteration.each(w.m, loader if isinstance(loader, Items) else w.m.unknown(node), turn, node)
    for kept in w.trace.between(Kept, start, w.m.clock):
        items = containers.parts_of(kept.holder)
        parts = (shadows.known_tensor(part) for item in items for part in containers.parts_of(item))
        kept.lasts_an_epoch |= kept.tensor in parts


@contextmanager
def keeping_modes(module: Instance) -> Iterator[None]:
    """Each part of the module gets its training mode back."""
    parts = [part for _, part in modules.descendants(module)]
    states = [state for part in parts if (state := modules.state_of(part)) is not None]
    unknown = [notes_of(part) for part in (*parts, *(s.foreign_parts for s in states)) if isinstance(part, Symbol)]
    known_modes = [(state, state.training, state.switch) for state in states]
    unknown_modes = [(notes, notes.switch) for notes in unknown]
    yield
    for state, training, switch in known_modes:
        state.training, state.switch = training, switch
    for notes, switch in unknown_modes:
        notes.switch = switch


def loss_in(w: World, result: Value, node: ast.AST) -> Value:
    """A hook returns a loss, a record that holds one, or None."""
    if isinstance(result, Table):
        return containers.item(w.m, result, "loss", node)
    if isinstance(result, Seq):
        return result.items[0] if result.items else None
    return None if result is MISSING or w.m.likely(result) is None else result


def entry(table: Value, key: str) -> Value:
    """None if it has no such item."""
    return table.entries.get(key, (None, None))[1] if isinstance(table, Table) else None


def members(w: World, value: Value, node: ast.AST) -> list[Value]:
    """Of something that may be None, one object, or a list of them."""
    if w.m.likely(value) is None:
        return []
    if value is MISSING:
        return [w.m.unknown(node)]
    if not isinstance(value, Seq):
        return [value]
    return [*value.items, w.m.unknown(node)] if value.extent is Extent.OPEN else value.items


def as_optimizer(w: World, value: Value, node: ast.AST) -> Value:
    """A trainer takes it for one."""
    if isinstance(value, Instance) and optimizers.optimizer_of(value) is not None:
        return value
    if not isinstance(value, Symbol):
        holds = escape.escape(w.m, value, thorough=False)
        value = w.m.unknown(node)
        value.holds = holds
    value.inert = False
    roles.optimizer_for(w, value).proved = True
    return value


def own_optimizer(w: World, parameters: Value, node: ast.AST, fused: bool = False) -> Value:
    """One that a library builds."""
    return calls.invoke(w.m, Library("torch.optim.AdamW"), Call(node, [parameters], {"fused": fused}))


def lower_precision(model: Value) -> None:
    if (state := modules.state_of(model)) is not None:
        state.lowers_precision = True


def maker_of(value: Value) -> str:
    """The name of the library's function or class whose result this is."""
    source = value.sources[0] if isinstance(value, Symbol) and value.how == "call" and value.sources else None
    return source.name if isinstance(source, Library) else ""


def is_called(w: World, attribute: ast.AST) -> bool:
    return isinstance(attribute, ast.Call) or any(
        isinstance(call, ast.Call) and call.func is attribute for call in ast.walk(w.m.statement)
    )


def bystander(w: World, node: ast.AST) -> Symbol:
    """A setting, a logger or the like: it may be anything, but changes nothing that it is given."""
    symbol = w.m.unknown(node)
    symbol.inert = True
    return symbol


def inert(w: World, instance: Value, call: Call) -> Value:
    """A method that touches no graph."""
    return bystander(w, call.node)


def nothing(w: World, instance: Value, call: Call) -> None:
    """A hook that is only there to be overridden."""
