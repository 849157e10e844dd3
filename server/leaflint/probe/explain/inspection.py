"""What to say to someone who looks at a tensor in a debugger."""

from __future__ import annotations

import os
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from ..record.journal import Operation, journal
from ..sites import Place, frames_from, place_of
from ..wording import printable
from . import flow, steps
from .families.gradients import add_why_none
from .graph import freed_by, made_by, node_name, node_of, parents
from .names import Owners, operation_name
from .story import Story, show

_INSPECTING = {
    "pydevd.py": {
        "do_wait_suspend",
        "process_internal_commands",
        "handle_breakpoint_condition",
        "handle_breakpoint_expression",
    },
    "pdb.py": {"interaction"},
    "bdb.py": {"effective"},
}


def is_inspection(frame: FrameType) -> bool:
    """Whether a frame runs for a debugger that has paused the program."""
    codes = (outer.f_code for outer in frames_from(frame))
    return any(code.co_name in _INSPECTING.get(os.path.basename(code.co_filename), ()) for code in codes)


def debugger_read(tensor: Tensor | None) -> str:
    lines = ["leaflint: the debugger read `.grad` of a non-leaf tensor, not your program. This is harmless."]
    if tensor is not None:
        lines.append(f"  The tensor is a {summary(tensor, full_paths=True)}.")
    return "".join(printable(line) + "\n" for line in lines)


def why_none(tensor: Tensor) -> tuple[str, list[str]]:
    """Why a tensor's `.grad` is None: in short, and the lines that show it."""
    with torch._C.DisableTorchFunction():
        story = Story("grad-none")
        reason = add_why_none(story, tensor, None)
    return reason, [f"  {show(step.place)}: {step.text}" for step in story.told()]


def summary(tensor: Tensor, *, full_paths: bool = False) -> str:
    with torch._C.DisableTorchFunction():
        node, trace = node_of(tensor), journal.trace(tensor)
        operation = trace.latest if trace is not None and trace.latest.name else None
        if node is not None:
            made = f"non-leaf, made by {node_name(node)}{_at(made_by(node) or operation, full_paths)}"
            if tensor.retains_grad:
                return f"{made}; .grad is kept, because of retain_grad()"
            return f"{made}; .grad stays None unless you call retain_grad() before backward"
        made = f", made by {_plain_name(operation)}{_at(operation, full_paths)}" if operation else ""
        if tensor.is_inference():
            return f"inference tensor{made}; autograd cannot use it"
        if not tensor.requires_grad:
            return f"no graph{made}; it does not require grad{_why_no_graph(tensor)}"
        if tensor._base is not None and tensor._base.requires_grad:
            return f"view taken with grad off{made}; no gradient flows back to its base"
        if tensor.grad is not None:
            return f"leaf{made}; .grad is filled"
    return f"leaf{made}; .grad is None: {why_none(tensor)[0]}"


def _why_no_graph(tensor: Tensor) -> str:
    trace = journal.trace(tensor)
    if trace is None:
        return ""
    if trace.flagged is not None:
        return f", since it was frozen{_at(trace.flagged.operation)}"
    cut = next(filter(flow.is_cut, flow.upstream([trace.latest], past_cuts=False)), None)
    if cut is not None and cut.grad_off:
        return f", since grad was turned off at {_short(place_of(cut.grad_off[0]))}"
    return f", since {_plain_name(cut)} cut the graph{_at(cut)}" if cut else ""


class History:
    """A row of the variables view that opens to further rows. It keeps its node only while the program is paused."""

    def __init__(self, text: str, node: Any = None, facts: dict[str, str] | None = None) -> None:
        self._text = text
        self._node = node
        self._facts = facts or {}

    def __repr__(self) -> str:
        return self._text

    @classmethod
    def of(cls, tensor: Tensor) -> History:
        facts = {}
        trace = journal.trace(tensor)
        if trace is not None:
            if trace.made.name and trace.made.site:
                facts["made"] = f"by {_plain_name(trace.made)} at {show(place_of(trace.made.site[0]))}"
            if flow.is_cut(trace.made):
                facts["graph cut"] = steps.describe_cut(trace.made)
            if trace.writes:
                write = trace.writes[-1].operation
                facts["last changed"] = f"in place, by {_plain_name(write)}{_at(write)}"
        elif not journal.recording:
            facts["recording"] = "off, so no lines are known"
        with torch._C.DisableTorchFunction():
            node = node_of(tensor)
            return cls(summary(tensor), node, facts)

    def rows(self) -> list[tuple[str, object]]:
        rows: list[tuple[str, object]] = [(name, Remark(text)) for name, text in self._facts.items()]
        if self._node is None:
            return rows
        backward = freed_by(self._node)
        if backward is not None:
            rows.append(("freed", Remark(f"by the backward{_at(backward.operation)}")))
        for number, parent in enumerate(parents(self._node)):
            if hasattr(parent, "variable"):
                rows.append((f"input {number}", Remark(_leaf(parent.variable))))
            else:
                rows.append((f"input {number}", History(node_name(parent) + _at(made_by(parent)), parent)))
        return rows


class Remark:
    """Text that a debugger shows without quotes."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _leaf(tensor: Tensor) -> str:
    trace, name = journal.trace(tensor), Owners().name(tensor)
    made = f", made{_at(trace.made)}" if trace is not None and trace.made.name and name is None else ""
    return f"leaf {name + ' ' if name else ''}{list(tensor.shape)}{made}"


def _plain_name(operation: Operation) -> str:
    return operation_name(operation).replace("`", "")


def _at(operation: Operation | None, full_path: bool = False) -> str:
    if operation is None or not operation.site:
        return ""
    place = place_of(operation.site[0])
    return f" at {show(place) if full_path else _short(place)}"


def _short(place: Place) -> str:
    return os.path.basename(show(place))
