"""A `load_state_dict(strict=False)` whose names do not match, so that it loads little or nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import nn

from ....explain.families.renamed_weights import PREFIXES
from ....explain.names import live_modules
from ....explain.story import Story
from ....record.journal import journal
from ....record.wrapping import Call
from ....sites import Site, capture
from ...findings import When, story
from ..base import Check

if TYPE_CHECKING:
    from ...session import Session


class UnmatchedNames(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sites: dict[int, Site] = {}
        """For each module, the load that missed it. The program may try again with other names."""

    def after_load(self, call: Call) -> None:
        module, state = call.args[0], call.argument(1, "state_dict")
        missing, unexpected = call.result.missing_keys, call.result.unexpected_keys
        is_none = bool(missing) and len(unexpected) == len(state)
        renamed = None if is_none or not (missing and unexpected) else _renamed(module, state, missing, unexpected)
        if not is_none and renamed is None:
            if id(module) in self._sites:
                self.findings.withdraw(("unmatched", self._sites.pop(id(module))))
            return
        site = self._sites[id(module)] = capture(call.caller)
        made = _story(site, missing[0], unexpected) if renamed is None else _mostly_unloaded(site, *renamed)
        self.findings.suspect(("unmatched", site), made, When.STOPPED)


def _renamed(module: nn.Module, state: Any, missing: list[str], unexpected: list[str]) -> tuple[str, str] | None:
    """A name and what the state calls it, if that goes for most of the model. A new head has no such partner."""
    own = {name: tensor.shape for name, tensor in module.named_parameters() if type(tensor) is nn.Parameter}
    spare = {(*name.split(".")[-2:], getattr(state.get(name), "shape", None)): name for name in reversed(unexpected)}
    pairs = [(name, spare.get((*name.split(".")[-2:], own[name]))) for name in missing if name in own]
    found = [(name, other) for name, other in pairs if other is not None]
    return found[0] if 2 * len(found) > len(own) else None


def _mostly_unloaded(site: Site, wanted: str, given: str) -> Story:
    made = story("lost-state", f"most of the model is not loaded: the state has no `{wanted}`", site)
    made.add_site(site, f"`strict=False` passes over weights of the same shapes under other names, as `{given}`")
    made.advice = "Rename the state's keys, and look at the `missing_keys` that the load gives back."
    return made


def _story(site: Site, wanted: str, given: list[str]) -> Story:
    like = next((name for name in given if name.endswith(wanted) or wanted.endswith(name)), None)
    found = f"it has `{like or given[0]}`" if given else "it is empty"
    made = story("lost-state", f"nothing is loaded: the state has no `{wanted}`, nor any other name of the model", site)
    for wrapper in live_modules() if like else ():
        prefix = PREFIXES.get(type(wrapper).__name__)
        if prefix is not None and (like == prefix + wanted or wanted == prefix + str(like)):
            made.add_site(journal.built_at(wrapper), f"this wrapper puts `{prefix}` before each name")
    made.add_site(site, f"`strict=False` passes over the whole state: {found}")
    made.advice = "Load with `strict=True`, after taking the prefix off the names or the state out of its checkpoint."
    return made
