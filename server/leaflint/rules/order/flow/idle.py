"""An optimizer that is made, cleared, saved or scheduled like its fellows, but that nothing can ever step."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.probe.order import mistakes
from leaflint.probe.order.mistakes import Act, Slip
from leaflint.rules.diagnosis import Diagnosis, assigned_to, quoted
from leaflint.rules.order import telling
from leaflint.rules.order.flow.calls import receivers_of
from leaflint.rules.order.flow.outline import Outliner
from leaflint.rules.order.flow.roles import makes_an_optimizer
from leaflint.source.file import SourceFile

_KEEPING: Final = frozenset({"zero_grad", "state_dict", "load_state_dict", "param_groups", "scaler"})


def optimizers(outliner: Outliner, file: SourceFile) -> Iterator[Diagnosis]:
    uses_in = cache(partial(_uses_in, file))
    for entry in (TOP_LEVEL, *signs.of(file).functions.facts):
        scope, made = entry.function or file.tree, _made_in(entry, file)
        stepped = {each for each in made if last_name(each.targets[0]) in receivers_of(file)["step"]}
        for statement in (each for each in made if each not in stepped):
            target = statement.targets[0]
            fellows = (last_name(each.targets[0]) for each in stepped if _maker(each, file) == _maker(statement, file))
            if receivers_of(file)["zero_grad"].isdisjoint(fellows):
                continue
            # Another object of the file may reach an attribute, so all that are spelt alike count.
            uses = uses_in(file.tree if isinstance(target, ast.Attribute) else scope)[last_name(target)]
            if uses and uses <= _KEEPING:
                yield _diagnosis(Site(statement.value, statement, outliner.scope_of(entry).frame, None, 0, None, ()))


def _diagnosis(made: Site) -> Diagnosis:
    act, name = Act(made.node, made), quoted(made, assigned_to(made), "the optimizer")
    told = telling.diagnosis(Slip(mistakes.NO_STEP, act, act, []), [Presumption(Ground.USUAL)], name)
    told.label, told.variant = "nothing calls its `step()`", "no-use"
    return told


def _maker(statement: ast.Assign, file: SourceFile) -> str:
    assert isinstance(statement.value, ast.Call)
    return "torch.optim" if makes_an_optimizer(statement.value, file) else ast.unparse(statement.value.func)


def _made_in(entry: Entry, file: SourceFile) -> list[ast.Assign]:
    """What is built from a module's parameters."""
    scope = entry.function or file.tree
    if len(facts_of(scope).calls.get("parameters", ())) < 2:
        return []
    return [
        each
        for each in syntax.statements_in(scope.body)
        if isinstance(each, ast.Assign)
        and isinstance(each.value, ast.Call)
        and isinstance(each.targets[0], ast.Name | ast.Attribute)
        and "parameters" in facts_of(each.value).calls
    ]


def _uses_in(file: SourceFile, scope: ast.AST) -> defaultdict[str, set[str]]:
    """The attributes that are read of each name. Any use that may hand it on counts as its `step`."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for user in ast.walk(scope):
        for child in ast.iter_child_nodes(user):
            if isinstance(child, ast.Constant) and last_name(user) == "getattr":
                found[str(child.value)].add("step")
            elif isinstance(child, ast.Name | ast.Attribute) and isinstance(child.ctx, ast.Load):
                if isinstance(user, ast.Attribute):
                    found[last_name(child)].add(user.attr)
                elif not _only_keeps(user, file):
                    found[last_name(child)].add("step")
    return found


def _only_keeps(user: ast.AST, file: SourceFile) -> bool:
    """It tests the optimizer, gives it a scheduler, or has Accelerate wrap it."""
    if isinstance(user, ast.Call):
        return last_name(user) in ("prepare", "exists") or "lr_scheduler." in signs.of(file).imported(user.func)
    return isinstance(user, ast.Compare | ast.If | ast.BoolOp)
