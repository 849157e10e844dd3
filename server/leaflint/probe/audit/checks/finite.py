"""A gradient that turns NaN or infinite, and the forward line whose backward first made it so."""

from __future__ import annotations

import math
import re
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...explain import flow
from ...explain.graph import function_of, node_name
from ...explain.names import operation_name
from ...explain.story import Story, Weight
from ...guard import harmless
from ...record.journal import Operation, journal
from ...record.nodes import Walk, maker_of
from .. import values
from ..findings import When, story
from ..parameters import Pass
from .base import Check, NotChecked, Step

if TYPE_CHECKING:
    from ..session import Session

# These can make a gradient that is not finite from one that is. The others are not worth a hook.
_HAS_EDGE = re.compile(
    r"Sqrt|Rsqrt|Div|Reciprocal|Log(?!Softmax)|Pow|Exp(?!and)|Acos|Asin|Atan[2h]|Tan(?!h)|Norm(?!al)|Linalg|Std|Var|.dist"
    r"|Prod|Cumprod|Xlog|Erfinv|.*gamma|Softmax|Angle|Hypot|BinaryCrossEntropyB|Ctc|Cholesky|Renorm|Sinh|Cosh"
)
_MASKS = ("where", "masked_fill", "masked_fill_", "nan_to_num")
_SKIPS_TO_DOUBT, _SKIPS_TO_KNOW = 3, 24
_FIRST_SCALE = 2.0**16


@cache
def _has_edge(kind: Any) -> bool:
    return bool(_HAS_EDGE.match(kind.__name__)) or hasattr(kind, "_forward_cls")


class Finite(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._handles: list[Any] = []
        self._sums: list[tuple[int, str, bool, Tensor]] = []
        """For each gradient that a watched node gave, in order. They stay on their device until one is needed."""
        self._forward: Story | None = None
        self._story: Story | None = None
        self._is_told = False
        self._obstacles: dict[str, None] = {}

    def before_pass(self, begun: Pass, losses: list[Tensor], graph: Walk) -> None:
        self._unhook()
        self._sums, self._forward = [], None
        if self._is_told:
            return
        if not all(map(values.is_finite, losses)):
            self._forward = _from_forward(begun)  # Backward would free the tensors that show it.
        for number, node in graph.nodes.items():
            if _has_edge(node.__class__):
                name = function_of(node).__name__ if function_of(node) else node_name(node)
                self._handles.append(node.register_hook(partial(_note, self._sums, number, name)))

    def _unhook(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def after_pass(self, done: Pass, gradients: list[Tensor]) -> None:
        self._unhook()
        sums, self._sums = self._sums, []
        for parameter in done.filled:
            if parameter.norm == values.UNREAD and (why := values.obstacle_to(parameter.trace.alive().grad)):
                self._obstacles[why] = None
        if not done.fills:
            done.is_finite = all(math.isfinite(norm or 0) for norm in values.norms(gradients))
        if done.is_finite:
            self._story = None if done.fills else self._story
            self.findings.withdraw("skipped")
            return
        tensors = gradients or [parameter.trace.alive().grad for parameter in done.filled]
        if self._is_told or all(map(values.is_finite, tensors)):
            return
        totals = values.read([total for *_, total in sums]) if sums else []
        first = next((one for one, total in zip(sums, totals) if not math.isfinite(total)), None)
        # Under accumulation, the passes after the first only find what it left.
        if self._story is None or done.scale is not None:
            self._story = self._forward or _from_backward(done, first)
        made = self._story
        # An overflow takes place in float16, and ends when the scale has fallen.
        may_overflow = first is None or (done.scale or 0) > _FIRST_SCALE or any(is_half for _, _, is_half, _ in sums)
        if done.scale is None:
            # A program may look for such a gradient and drop it, which its optimizer's step will show.
            suspicion = self.findings.suspect("unused", made, When.STOPPED)
            suspicion.holds = lambda: not self.session.steps
        elif self.session.scalers.skipped + 1 >= _SKIPS_TO_KNOW and done.scale < 1:
            self._tell(made)
        elif self.session.scalers.skipped + 1 >= _SKIPS_TO_DOUBT and not may_overflow:
            self.findings.suspect("skipped", made, When.STOPPED)

    def before_step(self, step: Step) -> None:
        spoiled = [tensor for parameter, tensor in step.served if not math.isfinite(parameter.norm or 0)]
        if self._is_told or not spoiled or self.session.scalers.is_stepping:
            return
        if not all(values.is_finite(tensor.grad) for tensor in spoiled):
            made = self._story or story("nan-gradient", "a gradient is NaN or infinite", step.site)
            made.add_site(step.site, f"step {self.session.steps + 1} writes it into the weights", Weight.DETAIL)
            self._tell(made)

    def not_checked(self) -> list[NotChecked]:
        """All these rest on the values of gradients."""
        codes = ("nan-gradient", "silent-cut", "unoptimized-parameter")
        return [NotChecked(code, f"some gradients were not read: {why}") for why in self._obstacles for code in codes]

    def _tell(self, made: Story) -> None:
        self._is_told = True
        self.findings.withdraw("skipped")
        self.findings.suspect("applied", made, When.SOON)


def _note(sums: list[Any], number: int, name: str, gradients: tuple[Tensor | None, ...], _: object) -> None:
    with harmless, torch._C.DisableTorchFunction():
        for gradient in gradients:
            if gradient is not None and (plain := values.floats(gradient)) is not None:
                sums.append((number, name, plain.dtype is torch.float16, plain.sum(dtype=torch.float32)))


def _from_backward(done: Pass, first: tuple[int, str, bool, Tensor] | None) -> Story:
    maker = maker_of(first[0]) if first else None
    if maker is None:
        where = f" in the backward of `{first[1]}`" if first else ""
        made = story("nan-gradient", f"a gradient turns NaN or infinite{where}", done.site)
    else:
        name = operation_name(maker)
        made = story(
            "nan-gradient", f"the backward of {name} gives NaN or infinity, though the loss is finite", maker.site
        )
        made.add_site(maker.site, f"{name} runs here, on a value at which it has no finite slope")
        users = (one for one in journal.operations if one.serial > maker.serial and one.name in _MASKS)
        mask = next((one for one in users if maker in flow.upstream([one])[:6]), None)
        if mask is not None:
            made.code = "where-nan" if mask.name == "where" else made.code
            made.add_site(mask.site, f"{operation_name(mask)} hides that value from the loss, but not from backward")
    made.add_site(done.site, "backward runs here", Weight.DETAIL)
    return made


def _from_forward(begun: Pass) -> Story:
    """A mask is often infinite by design, so a NaN is looked for first."""
    behind = flow.upstream(begun.roots)[::-1]
    source = next((one for test in (Tensor.isnan, Tensor.isinf) for one in behind if _gives(one, test)), None)
    made = story(
        "nan-gradient", "the loss is NaN or infinite, and so are its gradients", source.site if source else None
    )
    if source is not None and source.name:
        made.add_site(source.site, f"{operation_name(source)} gives the first such value that is still in memory")
    elif source is not None:
        made.add_site(source.site, "a tensor that already holds such a value comes in here")
    made.add_site(begun.site, "backward runs here", Weight.DETAIL)
    return made


def _gives(operation: Operation, test: Any) -> bool:
    traces = [use.trace for use in operation.outputs]
    if not operation.name:
        traces = [trace for trace in list(journal.traces.values()) if trace.latest is operation]
    tensors = (values.floats(tensor) for tensor in (trace.alive() for trace in traces) if tensor is not None)
    return any(bool(test(tensor).any()) for tensor in tensors if tensor is not None)
