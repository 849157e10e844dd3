"""Picks the storyteller for an error or a warning."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType

import torch

from ..guard import harmless
from ..record.journal import journal
from . import telling
from .failure import Failure
from .families import (
    custom_function,
    facilities,
    flag_nonleaf,
    gradients,
    inference_tensor,
    inplace_leaf,
    inplace_saved,
    integer_grad,
    no_graph,
    no_parameters,
    nonscalar_backward,
    numpy_grad,
    renamed_weights,
    second_backward,
    unused_input,
    view_misuse,
)
from .messages import rule_for
from .story import Story

_TELLERS: dict[str, Callable[[Failure], Story]] = {
    "checkpoint-misuse": facilities.tell_checkpoint,
    "custom-function": custom_function.tell,
    "ddp-misuse": facilities.tell_ddp,
    "flag-nonleaf": flag_nonleaf.tell,
    "inference-tensor": inference_tensor.tell,
    "inplace-leaf": inplace_leaf.tell,
    "inplace-saved": inplace_saved.tell,
    "integer-grad": integer_grad.tell,
    "no-graph": no_graph.tell,
    "nonleaf-grad": gradients.tell_nonleaf,
    "nonscalar-backward": nonscalar_backward.tell,
    "numpy-grad": numpy_grad.tell,
    "scaler-misuse": facilities.tell_scaler,
    "scheduler-order": facilities.tell_scheduler,
    "second-backward": second_backward.tell,
    "transform-misuse": facilities.tell_transform,
    "unregistered-module": no_parameters.tell,
    "unused-input": unused_input.tell,
    "view-misuse": view_misuse.tell,
}
other_tellers: list[Callable[[Failure], Story | None]] = []
"""For errors whose message does not show the cause."""


def explain_error(error: BaseException, traceback: TracebackType | None) -> str | None:
    kinds = (RuntimeError, AssertionError, TypeError, AttributeError, ValueError, KeyError, UserWarning)
    if not isinstance(error, kinds):
        return None
    failure = Failure.of_error(error, traceback)
    if rule_for(failure.message) is not None:
        return explain(failure)
    with torch._C.DisableTorchFunction():
        if isinstance(error, KeyError) or "loading state_dict" in failure.message:
            story = renamed_weights.tell(failure)
        elif "NoneType" in failure.message:
            story = gradients.tell_none(failure)
        else:
            story = custom_function.tell_fault_inside(failure)
        for teller in other_tellers:
            story = story or teller(failure)
    failure.release()
    return None if story is None else _finish(story)


def explain(failure: Failure, severity: str = "error") -> str:
    code = rule_for(failure.message)
    assert code is not None
    story = failure.story(code)
    with harmless, torch._C.DisableTorchFunction():  # The rule's page is worth telling even with no story.
        story = _TELLERS[code](failure) if code in _TELLERS else story
    failure.release()
    story.severity = severity
    return _finish(story)


def _finish(story: Story) -> str:
    note = "" if journal.recording else f"  = note: {journal.why_off}, so the lines that led here may be missing\n"
    return telling.finished(story) + note
