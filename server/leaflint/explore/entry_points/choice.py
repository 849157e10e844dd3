"""Which functions to judge alone. The rest are those whose tree shows that no rule could fire in them.

Alone, a function runs on unknown arguments in an unknown grad mode, where almost nothing is certain. That changes if it
trains, asks for gradients, is a constructor (where grad mode is on), or is written to be differentiated.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from functools import cached_property

from leaflint.explore.entry_points import calls, constructors, purposes, risks
from leaflint.explore.entry_points.evaluation import evaluates_unguarded
from leaflint.explore.entry_points.purposes import Purpose
from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import Entry
from leaflint.index.syntax import FunctionNode
from leaflint.libraries.registry import LIBRARIES
from leaflint.model.graph.custom_functions import BASES
from leaflint.model.nn.freezing import is_like_flag
from leaflint.source.file import SourceFile


def top_level_may_compute(file: SourceFile) -> bool:
    """False for a top level that only imports, defines and fills tables, as that of a library's module does."""
    facts, own = facts_of(file.tree), signs.of(file)
    if (
        syntax.has_main_guard(file.tree)
        or file.skipped
        or any(own.imports.get(name, name).startswith("torch") for name in (*facts.names, "*"))
    ):
        return True
    if file.path.name == "__init__.py":
        return False
    statements = list(syntax.statements_in(file.tree.body))
    if not own.functions.facts or any(
        isinstance(s, ast.For | ast.While | ast.With | ast.AugAssign) for s in statements
    ):
        return True
    if any(isinstance(each, ast.Expr) and isinstance(each.value, ast.Call) for each in statements):
        return True
    # What is left are assignments. They do no more than fill tables, unless they use what the file has defined.
    defined = {
        name for each in statements if not isinstance(each, syntax.IMPORTS) for name in syntax.names_bound_by(each)
    }
    return any(not defined.isdisjoint(facts_of(call.func).names) for made in facts.calls.values() for call in made)


class EntryPoints:
    """The entry points of one file. `trainers` are the imported names that lead to a backward."""

    def __init__(self, file: SourceFile, trainers: Collection[str]) -> None:
        self._file, self._trainers = signs.of(file), trainers
        self._functions = self._file.functions

    def callers_first(self) -> list[Entry]:
        file, functions = self._file, self._functions
        wanted = functions.leading_to(filter(self._trains, functions.facts)) | self.differentiated
        wanted |= {
            entry
            for entry, facts in functions.facts.items()
            if (entry.function and asks_for_grad(entry.function)) or evaluates_unguarded(facts)
        }
        misbuilding = (entry for entry in functions.facts if constructors.is_at_risk(file, entry))
        wanted |= {entry for entry in functions.leading_to(misbuilding) if entry.is_constructor}
        if syntax.has_main_guard(file.tree):
            wanted |= {entry for entry in functions.facts if not entry.enclosing and self._is_never_called(entry)}
        return functions.callers_first(wanted)

    @cached_property
    def differentiated(self) -> set[Entry]:
        """Code that is written to be differentiated, and in which something could go wrong if it is."""
        found = {
            entry: Purpose.FORWARD if self._fills_in_a_forward(entry) else purposes.purpose_of(self._file, entry)
            for entry in self._functions.facts
        }
        return {entry for entry, purpose in found.items() if purpose and risks.is_at_risk(self._file, entry, purpose)}

    def _is_never_called(self, entry: Entry) -> bool:
        """A script's function that no other calls may be what a launcher runs."""
        name = entry.called_as
        return not any(name in facts.calls for other, facts in self._functions.facts.items() if other is not entry)

    def _fills_in_a_forward(self, entry: Entry) -> bool:
        """A subclass's method, which the `forward` that it inherits may call."""
        owner = entry.owner
        if owner is None or not owner.bases or entry.is_constructor:
            return False
        bases = set(map(syntax.last_name, owner.bases))
        return "forward" not in syntax.binders(owner) and any(
            caller.called_as == "forward" and caller.enclosing and caller.enclosing[-1].name in bases
            for caller in self._functions.callers_of(entry)
        )

    @cached_property
    def _custom_functions(self) -> set[str]:
        """The names of the file's subclasses of `autograd.Function`."""
        classes = {entry.owner for entry in self._functions.facts if entry.owner}
        return {each.name for each in classes if any(calls.imported_name(self._file, b) in BASES for b in each.bases)}

    def _trains(self, entry: Entry) -> bool:
        facts = self._functions.facts[entry]
        if entry.function is not None and entry.enclosing and entry.function.name in LIBRARIES.entry_hooks:
            return True
        if self._file.sites(facts) or "zero_grad" in facts.calls or not facts.calls.keys().isdisjoint(self._trainers):
            return True
        if entry.function is not None and entry.function.name == "backward" and entry.enclosing:
            return True
        if not facts.calls.keys().isdisjoint(self._custom_functions):
            return True  # It makes an instance of one, where it may have meant to call `apply`.
        return calls.turns_grad_mode_on(self._file, facts) or calls.builds_an_optimizer(self._file, facts)


def asks_for_grad(function: FunctionNode) -> bool:
    """Whether it turns a flag on, or sets one in a way that may do nothing."""
    facts = facts_of(function)
    methods = facts.calls.get("requires_grad_", ())
    flags = [*facts.keywords.get("requires_grad", ()), *(flag for call in methods for flag in call.args)]
    if any(map(is_like_flag, facts.assigned)) and not isinstance(function, ast.Lambda):
        assignments = (each for each in syntax.statements_in(function.body) if isinstance(each, ast.Assign))
        if any(is_like_flag(syntax.last_name(e.targets[0])) and isinstance(e.value, ast.Constant) for e in assignments):
            return True
    is_bare = any(not call.args and not call.keywords for call in methods)
    return is_bare or any(getattr(flag, "value", None) is True for flag in flags)
