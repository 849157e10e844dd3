"""What a rule concludes from one run, and the words that rules share."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Presumption
from leaflint.model.events import Event
from leaflint.model.graph.tensors import Cut, Tensor, mode_at
from leaflint.model.trace import Trace
from leaflint.rules.policy import Cost

_LONGEST_NAME = 40

Note = tuple[Site, str]
Kind = TypeVar("Kind", bound=Event)


@dataclass(eq=False, slots=True)
class Diagnosis:
    code: str
    cost: Cost
    message: str
    site: Site
    """The line to change."""
    label: str
    event: Event
    """Where the damage shows. It is reported only if it shows whenever this place is reached."""
    outcome: str = ""
    """What happens there."""
    story: list[Note] = field(default_factory=list)
    advice: str = ""
    variant: str = ""
    """Which of the rule's mistakes it is."""
    tensor: Tensor | None = None
    cut: Cut | None = None
    concerns: ast.AST | None = None
    """What tells it from another fault of the rule at the same place."""
    presumes: list[Presumption] = field(default_factory=list)
    """What the facts that the rule has read rest on. The examiner adds the decisions that the fault needs."""
    events: Sequence[Event] = ()
    """Those of its whole run, for repairs."""

    @property
    def identity(self) -> Hashable:
        """The same for the same fault in any run."""
        return self.code, self.site.node, self.concerns

    @property
    def places(self) -> list[Site]:
        return [self.site, self.event.site, *(site for site, _ in self.story)]

    def events_of(self, kind: type[Kind]) -> list[Kind]:
        return [each for each in self.events if isinstance(each, kind)]


Rule = Callable[[Trace], Iterable[Diagnosis]]


def raises(message: str) -> str:
    return f'raises "{message}"'


def quoted(site: Site, node: ast.AST | None, fallback: str = "this tensor") -> str:
    text = "" if node is None else site.file.segment(node)
    return f"`{text}`" if text and len(text) <= _LONGEST_NAME and "\n" not in text and "`" not in text else fallback


def assigned_to(site: Site) -> ast.expr | None:
    """The target that the value made at a site is assigned to."""
    statement = site.statement
    if isinstance(statement, ast.Assign) and statement.value is site.node:
        return statement.targets[0]
    if isinstance(statement, ast.AnnAssign) and statement.value is site.node:
        return statement.target
    return statement.target if isinstance(statement, ast.AugAssign) and statement is site.node else None


def name_of(tensor: Tensor, fallback: str = "this tensor") -> str:
    """What the user calls a tensor."""
    if tensor.is_parameter and tensor.owner is not None and tensor.owner.cls.node is None:
        layer = quoted(tensor.owner.site, assigned_to(tensor.owner.site), "")
        return f"{layer[:-1]}.{tensor.name}`" if layer else f"the {tensor.name} of a `{tensor.owner.cls.name}`"
    if tensor.stands_for is not None:
        return f"the parameters of `{tensor.name}`" if tensor.name else "the model's parameters"
    target = assigned_to(tensor.site)
    return quoted(tensor.site, None if isinstance(target, ast.Tuple) else target, fallback)


def operand(node: ast.AST) -> ast.expr | None:
    """The expression that a write, a method call or an attribute access acts on."""
    if isinstance(node, ast.AugAssign):
        return operand(node.target) if isinstance(node.target, ast.Subscript) else node.target
    if isinstance(node, ast.Subscript | ast.Attribute):
        return node.value
    if not isinstance(node, ast.Call):
        return None
    is_method = isinstance(node.func, ast.Attribute) and (not node.args or _is_tensor_method(node.func))
    return node.func.value if is_method and isinstance(node.func, ast.Attribute) else next(iter(node.args), None)


def _is_tensor_method(function: ast.Attribute) -> bool:
    is_library = last_name(function.value) in ("torch", "autograd", "functional", "F", "init")
    return not is_library and (function.attr.endswith("_") or function.attr == "backward")


def subject(site: Site, fallback: str = "this tensor") -> str:
    return quoted(site, operand(site.node), fallback)


def whole(site: Site) -> Site:
    """An assignment's target stands for the whole assignment."""
    is_target = isinstance(getattr(site.node, "ctx", None), ast.Store) and isinstance(site.statement, ast.AugAssign)
    return site.at(site.statement) if is_target else site


def earlier(first: Site, second: Site) -> str:
    """Says so when two sites are in different turns of a loop, or different calls."""
    loop = first.loop_between(second)
    if loop is not None:
        return " in the previous call" if isinstance(loop.node, ast.FunctionDef) else " in the previous iteration"
    return " in an earlier call" if first.node is second.node else ""


def made(tensor: Tensor, what: str) -> Note:
    return tensor.site, what


def mode_note(site: Site) -> list[Note]:
    mode = mode_at(site)
    what = "inference mode starts here" if mode.inference else "grad mode is turned off here"
    return [] if mode.site is None or mode.enabled is not False else [(mode.site, what)]


def callers(site: Site, origin: Site) -> list[Note]:
    """The call that carries a value from where it was made into the function that misuses it."""
    outer = {step.frame for step in origin.stack()}
    if site.frame in outer:
        return []
    step = next((step for step in site.stack() if step.frame in outer), None)
    return [] if step is None or not isinstance(step.node, ast.Call) else [(step, "called from here")]


_CUTS = {
    "detach": "`detach()` cuts the graph here",
    "data": "`.data` cuts the graph here",
    "item": "becomes a Python number here, which has no graph",
    "numpy": "goes to NumPy here, which keeps no graph",
    "copy": "copied into a new tensor here, without its graph",
    "no_grad": "computed here with grad mode off",
    "no_grad_view": "sliced here with grad mode off",
    "discrete": "gives whole numbers, which have no gradient",
    "flat": "has a gradient of zero everywhere",
    "sample": "`sample()` is not differentiable",
    "grad": "has no graph without `create_graph=True`",
    "checkpoint": "a reentrant checkpoint gives a graph only to tensors that it returns, if an input requires grad",
    "collective": "what is gathered from the processes has no graph",
}


def cut_label(cut: Cut) -> str:
    return _CUTS[cut.kind]


def cut_notes(cut: Cut) -> list[Note]:
    return [*(mode_note(cut.site) if cut.kind.startswith("no_grad") else ()), (cut.site, cut_label(cut))]
