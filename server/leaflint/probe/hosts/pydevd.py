"""debugpy: the `autograd` row, watches on `.grad`, and stops on errors. It is loaded before torch."""

from __future__ import annotations

import ast
import functools
import importlib
import os
import sys
from types import FrameType
from typing import Any

from ..guard import harmless
from ..imports import ROOT
from ..output import output, to_stderr
from ..quiet import no_warnings
from ..sites import frames_from, in_probe
from ..tracebacks import runs_for_probe
from .errors import explanation, tell
from .warnings import inspections_explained

ROW = "autograd"
_STDERR = 2
_RUNNING = 1
_STEPS = (107, 144, 206)
"""pydevd's commands to step into anything, into the program's own code, and on in a coroutine."""
_INSPECTION = f"{ROOT}.explain.inspection"

_api: Any = importlib.import_module("_pydevd_bundle.pydevd_extension_api")
_remarks_told: set[str] = set()


class TensorResolver(_api.TypeResolveProvider):  # type: ignore[misc]
    """Decides the rows of an expanded tensor, and of its history."""

    def can_provide(self, type_object: type, type_name: str) -> bool:
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        if type_object.__module__ == _INSPECTION:
            return type_name == "History"
        return isinstance(tensor, type) and issubclass(type_object, tensor)

    def get_contents_debug_adapter_protocol(self, value: Any, fmt: object = None) -> list[tuple[str, Any, str | None]]:
        from ..explain.inspection import History

        if isinstance(value, History):
            return [(name, row, None) for name, row in value.rows()]
        rows: list[tuple[str, Any, str | None]] = []
        with harmless:
            rows.append((ROW, History.of(value), None))
        return rows + [(name, member, f".{name}") for name, member in _members(value)]

    def get_dictionary(self, value: Any) -> dict[str, Any]:
        return {name: row for name, row, _ in self.get_contents_debug_adapter_protocol(value)}

    def resolve(self, value: Any, attribute: str) -> Any:
        return self.get_dictionary(value)[attribute]


def _members(tensor: Any) -> list[tuple[str, Any]]:
    """Without those that raise, and without those whose warning PyTorch gives only once: that is for the program."""
    from ..record.mode import Aside

    members = []
    with no_warnings(), Aside():
        skipped = {"volatile"}
        if tensor.dim() != 2:
            skipped |= {"T", "H"} if tensor.dim() > 2 else {"T", "H", "mT", "mH"}
        for name in sorted(set(dir(tensor)) - skipped):
            try:
                members.append((name, getattr(tensor, name)))
            except Exception:
                continue
    return members


class Lifecycle(_api.DebuggerEventHandler):  # type: ignore[misc]
    def on_debugger_modules_loaded(self, **details: object) -> None:
        # The module that is loading is pydevd itself, which may run as `__main__`.
        debugger = sys._getframe(1).f_globals.get("PyDB")
        for patch in (_hide_probe, _step_past_probe, _explain_stops):
            with harmless:
                patch(debugger)
        for install in (_explain_watches, _put_row_first, _send_as_events):
            with harmless:
                install()


def _hide_probe(debugger: Any) -> None:
    """The debugger neither traces nor shows the files that it takes for its own."""
    file_type = debugger._internal_get_file_type

    def with_probe(self: Any, paths: tuple[str, ...]) -> Any:
        return self.PYDEV_FILE if in_probe(paths[0]) else file_type(self, paths)

    debugger._internal_get_file_type = with_probe


def _step_past_probe(debugger: Any) -> None:
    """A step that would end in the probe, or in what the probe calls for itself, stays under way."""
    suspend, wait = debugger.set_suspend, debugger.do_wait_suspend
    passing: set[int] = set()

    @functools.wraps(suspend)
    def suspend_outside(self: Any, thread: Any, stop_reason: int, *more: Any, **named: Any) -> Any:
        stack = frames_from(sys._getframe(1))
        traced = next((frame for frame in stack if "pydev" not in os.path.basename(frame.f_code.co_filename)), None)
        if stop_reason in _STEPS and traced is not None and runs_for_probe(traced):
            return passing.add(id(thread))
        return suspend(self, thread, stop_reason, *more, **named)

    @functools.wraps(wait)
    def wait_outside(self: Any, thread: Any, frame: Any, *more: Any, **named: Any) -> Any:
        if id(thread) in passing:
            return passing.remove(id(thread))
        # When a function returns, the step ends in its caller.
        if getattr(thread, "stop_reason", None) in _STEPS and runs_for_probe(frame):
            thread.additional_info.pydev_state = _RUNNING
            return None
        return wait(self, thread, frame, *more, **named)

    debugger.set_suspend, debugger.do_wait_suspend = suspend_outside, wait_outside


def _explain_stops(debugger: Any) -> None:
    wait = debugger.do_wait_suspend

    @functools.wraps(wait)
    def explain_and_wait(self: Any, thread: Any, frame: Any, event: str, arg: Any, *more: Any, **named: Any) -> Any:
        if event == "exception" and isinstance(arg, tuple) and len(arg) == 3:
            tell(explanation(arg[1], arg[2], tidy=False))
        return wait(self, thread, frame, event, arg, *more, **named)

    debugger.do_wait_suspend = explain_and_wait


def _explain_watches() -> None:
    variables: Any = importlib.import_module("_pydevd_bundle.pydevd_vars")
    evaluate = variables.evaluate_expression

    @functools.wraps(evaluate)
    def evaluate_and_explain(debugger: Any, frame: FrameType, expression: str, *more: Any, **named: Any) -> Any:
        explained = inspections_explained()
        result = evaluate(debugger, frame, expression, *more, **named)
        if result is None and "grad" in expression and "torch" in sys.modules:
            with harmless:
                remark = _explain_none(expression, frame, quiet=inspections_explained() > explained)
                if sys._getframe(1).f_locals.get("context") in ("watch", "hover"):
                    return remark
        return result

    variables.evaluate_expression = evaluate_and_explain


def _explain_none(expression: str, frame: FrameType, *, quiet: bool) -> object:
    """For an expression that is a tensor's `.grad`, tells why it is None, and gives a None that says so."""
    from torch import Tensor

    from ..explain import inspection
    from ..explain.failure import peek
    from ..wording import printable

    try:
        node = ast.parse(expression.strip(), mode="eval").body
    except SyntaxError:
        return None
    tensor = peek(node.value, frame) if isinstance(node, ast.Attribute) and node.attr == "grad" else None
    if not isinstance(tensor, Tensor):
        return None
    reason, places = inspection.why_none(tensor)
    lines = [
        f"leaflint: `{expression.strip()}` is None: {reason}.",
        *places,
        "  The debugger read `.grad`, not your program. This is harmless.",
    ]
    text = "".join(printable(line) + "\n" for line in lines)
    # A watch is evaluated again at every step.
    if not quiet and text not in _remarks_told:
        tell(text)
    _remarks_told.add(text)
    return inspection.Remark(f"None ({reason})")


def _put_row_first() -> None:
    """pydevd lists its groups, such as "special variables", before any resolver's rows."""
    variable: Any = importlib.import_module("_pydevd_bundle.pydevd_suspended_frames")._ObjectVariable
    children, details = variable.get_children_variables, variable.get_var_data

    def reordered(self: Any, *args: Any, **kwargs: Any) -> Any:
        rows = children(self, *args, **kwargs)
        return sorted(rows, key=lambda row: not (row.name == ROW and _is_ours(row.value)))

    def plain(self: Any, *args: Any, **kwargs: Any) -> Any:
        data = details(self, *args, **kwargs)
        if _is_ours(self.value):
            data["type"] = ""
            if not hasattr(self.value, "rows"):
                data["variablesReference"] = 0
        return data

    variable.get_children_variables, variable.get_var_data = reordered, plain


def _is_ours(value: object) -> bool:
    return type(value).__module__ == _INSPECTION


def _send_as_events() -> None:
    if os.environ.get("LEAFLINT_OUTPUT") != "debugger":
        return
    constants: Any = importlib.import_module("_pydevd_bundle.pydevd_constants")

    def send(text: str) -> None:
        debugger = constants.get_global_debugger()
        if debugger is None or debugger.writer is None or debugger.pydb_disposed:
            to_stderr(text)
            return
        debugger.writer.add_command(debugger.cmd_factory.make_io_message(text, _STDERR))

    output.send = send
