"""A weight is not found by its name, because a wrapper has put a prefix before the names of one of two models."""

from __future__ import annotations

from torch import nn

from ...record.journal import journal
from ..failure import Failure
from ..names import live_modules
from ..story import Story

PREFIXES = {"OptimizedModule": "_orig_mod.", "DistributedDataParallel": "module.", "DataParallel": "module."}
"""What each wrapper puts before the names of the model that it wraps."""


def tell(failure: Failure) -> Story | None:
    """For a `KeyError`, and for the error of `load_state_dict`. Both quote the names that are missing."""
    for wrapper in live_modules():
        prefix = PREFIXES.get(type(wrapper).__name__)
        if prefix is not None and _is_quoted(wrapper, prefix, failure.message):
            story = failure.story("stale-copy", f"the names of one model begin with `{prefix}`, and the other's do not")
            story.add_site(journal.built_at(wrapper), f"this wrapper puts `{prefix}` before each name")
            story.advice = f"Take the weights from the model inside the wrapper, which is its `{prefix[:-1]}`."
            return story
    return None


def _is_quoted(wrapper: nn.Module, prefix: str, message: str) -> bool:
    names = [name for name, _ in wrapper.named_parameters() if name.startswith(prefix)]
    if "loading state_dict" in message:
        return any(f'"{name}"' in message and f'"{name[len(prefix) :]}"' in message for name in names)
    return any(message in (repr(name), repr(name[len(prefix) :])) for name in names)
