"""Which `if` statements of a file test which names."""

from __future__ import annotations

import ast

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import functions_of
from leaflint.source.file import SourceFile

_ANSWERS = (ast.BoolOp, ast.Compare, ast.UnaryOp)


@syntax.per_node
def branches_testing(file: SourceFile) -> dict[str, list[ast.If]]:
    """By each variable and attribute in the test, or in the answer that one of its variables was assigned."""
    found: dict[str, list[ast.If]] = {}
    for scope in (file.tree, *(entry.function for entry in functions_of(file.tree) if entry.function)):
        for branch in syntax.branches_in(scope):
            test = facts_of(branch.test)
            binders = (each for name in test.names for each in syntax.binders(scope).get(name, ()))
            answers = [facts_of(each) for each in binders if isinstance(getattr(each, "value", None), _ANSWERS)]
            for name in {name for facts in (test, *answers) for name in (*facts.names, *facts.attributes)}:
                found.setdefault(name, []).append(branch)
    return found
