"""A `load_state_dict(strict=False)` whose names do not match, so that it loads nothing in silence."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
        if not missing or len(unexpected) < len(state):
            if id(module) in self._sites:
                self.findings.withdraw(("unmatched", self._sites.pop(id(module))))
            return
        site = self._sites[id(module)] = capture(call.caller)
        self.findings.suspect(("unmatched", site), lambda: _story(site, missing[0], unexpected), When.STOPPED)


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
