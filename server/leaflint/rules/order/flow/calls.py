"""What one call does to gradients, as far as its own spelling shows."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.probe.order.scaling import FIRST_SCALE
from leaflint.rules.order.flow.names import Key, Scope, is_path
from leaflint.source.file import SourceFile

CLIPS: Final = frozenset({"clip_grad_norm_", "clip_grad_norm", "clip_grad_value_", "clip_gradients"})
_IDLE_PACKAGES: Final = frozenset(
    {"builtins", "torch", "numpy", "math", "time", "os", "sys", "logging", "random", "tqdm", "wandb"}
)
_IDLE_METHODS: Final = frozenset(
    {"train", "eval", "to", "cuda", "cpu", "parameters", "named_parameters", "requires_grad_", "item", "detach"}
    | {"state_dict", "load_state_dict", "get_scale", "is_enabled", "get_last_lr", "scale", "scale_loss", "format"}
    | {"log", "log_dict", "print", "toggle_optimizer", "untoggle_optimizer", "no_sync", "no_backward_sync"}
    | {"accumulate", "autocast", "unwrap_model", "optimizers", "lr_schedulers", "master_params"}
)


class Kind(Enum):
    BACKWARD = auto()
    CLEAR = auto()
    CLIP = auto()
    UNSCALE = auto()
    STEP = auto()
    UPDATE = auto()
    READ = auto()
    """A `.grad` is read."""
    WRITE = auto()
    """Anything may happen to any gradient."""
    OTHER = auto()
    """Its code is not in sight."""


@dataclass(eq=False, slots=True)
class Call:
    kind: Kind
    node: ast.AST
    statement: ast.stmt
    scope: Scope
    subject: Key = ""
    """The optimizer, or else what the method is called on."""
    spelt: ast.expr | None = None
    """The subject's expression."""
    scaler: Key = ""
    amount: float | None = None
    """The scale of a backward's loss, or the limit of a clipping."""
    given: tuple[Key, ...] = ()

    @property
    def is_whole_statement(self) -> bool:
        return isinstance(self.statement, ast.Expr) and self.statement.value is self.node


def classify(node: ast.Call, statement: ast.stmt, scope: Scope) -> Call | None:
    """None for what leaves gradients alone."""
    own = signs.of(scope.file)
    dotted = own.imported(node.func)
    name = dotted.rpartition(".")[2] or syntax.last_name(node)
    receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
    arguments = [*node.args, *(each.value for each in node.keywords)]
    call = Call(Kind.OTHER, node, statement, scope, scope.key(receiver) if receiver else "", receiver)
    if name in CLIPS:
        call.kind, call.amount = Kind.CLIP, _limit(node, scope)
    elif receiver is not None and name in ("backward", "manual_backward"):
        call.kind = Kind.BACKWARD
        if not node.args:
            call.scaler, call.amount = _scaling(receiver, scope)
    elif receiver is not None and name == "zero_grad" and not any(map(is_path, node.args)):
        call.kind = Kind.CLEAR
    elif receiver is not None and name in ("step", "update") and not arguments:
        call.kind = Kind.STEP if name == "step" else Kind.UPDATE
    elif name in ("step", "unscale_") and len(arguments) == 1 and _is_a_scaler(receiver, scope):
        call.kind, call.scaler = Kind.STEP if name == "step" else Kind.UNSCALE, call.subject
        call.subject, call.spelt = scope.key(arguments[0]), arguments[0]
    elif name in _IDLE_METHODS or dotted.partition(".")[0] in _IDLE_PACKAGES:
        return None
    else:
        call.given = tuple(scope.key(each) for argument in arguments for each in _handed(argument))
        call.spelt = node.func
    return call


def _handed(argument: ast.expr) -> list[ast.expr]:
    """The objects that a callee can reach through an argument."""
    match argument:
        case ast.List(items) | ast.Tuple(items) | ast.Dict(_, items):
            return [each for item in items for each in _handed(item)]
        case ast.Starred(inner) | ast.Call(ast.Attribute(inner, "parameters" | "named_parameters")):
            return _handed(inner)
    return [argument] if is_path(argument) else []


@syntax.per_node
def receivers_of(file: SourceFile) -> dict[str, set[str]]:
    """For some methods, the last names of what they are called on anywhere in the file. `step` has its argument too."""
    found: dict[str, set[str]] = {name: set() for name in ("step", "zero_grad", "scale", "unscale_", "update")}
    for facts in (facts_of(file.tree), *signs.of(file).functions.facts.values()):
        for name, names in found.items():
            for call in facts.calls.get(name, ()):
                if isinstance(call.func, ast.Attribute) and not (name == "update" and call.args):
                    names.update(map(syntax.last_name, [call.func.value, *(call.args if name == "step" else ())]))
    return found


def _is_a_scaler(receiver: ast.expr | None, scope: Scope) -> bool:
    """It gets more of a scaler's calls than `step`, which an environment or a scheduler gets too."""
    name, receivers = syntax.last_name(receiver), receivers_of(scope.file)
    return bool(name) and any(name in receivers[each] for each in ("scale", "unscale_", "update"))


def _scaling(loss: ast.expr, scope: Scope) -> tuple[Key, float | None]:
    meant, home = scope.meaning(loss)
    match meant:
        case ast.Call(ast.Attribute(scaler, "scale"), [_]) if home.key(scaler) != "self":
            return home.key(scaler), FIRST_SCALE
    binders = syntax.binders(home.node).get(meant.id, []) if isinstance(meant, ast.Name) else []
    is_computed_here = all(isinstance(each, ast.Assign | ast.AugAssign) for each in binders)
    made: list[ast.AST] = [*binders] if isinstance(meant, ast.Name) else [meant]
    is_plain = made and is_computed_here and not isinstance(meant, ast.Attribute | ast.Subscript)
    return "", 1 if is_plain and not _scales_apart(home) else None


def _scales_apart(scope: Scope) -> bool:
    """Whether the function scales something that it does not differentiate on the spot."""
    facts = facts_of(scope.node)
    direct = {getattr(call.func, "value", None) for call in facts.calls.get("backward", ())}
    return not direct.issuperset(facts.calls.get("scale", ()))


def _limit(node: ast.Call, scope: Scope) -> float | None:
    named = (each.value for each in node.keywords if each.arg in ("max_norm", "clip_value", "gradient_clip_val"))
    given = next(named, node.args[min(len(node.args), 2) - 1] if node.args else None)
    limit = None if given is None else scope.meaning(given)[0]
    match limit:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Call(ast.Name("float"), [ast.Constant(str())]) | ast.Attribute(_, "inf") | ast.Name("inf"):
            return math.inf
        case ast.BinOp():
            return FIRST_SCALE if facts_of(limit).mentions("get_scale") else None
    return None
