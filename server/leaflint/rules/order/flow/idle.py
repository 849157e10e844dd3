"""An optimizer that is made, cleared, saved or scheduled like its fellows, but that nothing can ever step."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import TOP_LEVEL, Entry
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.grounds import Ground, Presumption
from leaflint.probe.order import mistakes
from leaflint.probe.order.mistakes import Act, Slip
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.order import telling
from leaflint.rules.order.flow.outline import Outliner
from leaflint.rules.order.flow.roles import makes_an_optimizer
from leaflint.source.file import SourceFile

_KEEPING: Final = frozenset({"zero_grad", "state_dict", "load_state_dict", "param_groups", "scaler"})


def optimizers(outliner: Outliner, file: SourceFile) -> Iterator[Diagnosis]:
    own = signs.of(file)
    for entry in (TOP_LEVEL, *own.functions.facts):
        made = _made_in(entry, file)
        if len({ast.unparse(each.targets[0]) for each in made}) < 2:
            continue
        uses = {each: _uses(each, entry, file) for each in made}
        for statement, found in uses.items():
            maker = _maker(statement, file)
            fellows = (others for each, others in uses.items() if _maker(each, file) == maker)
            if found and found <= _KEEPING and any({"step", "zero_grad"} <= others for others in fellows):
                act = Act(
                    statement, Site(statement.value, statement, outliner.scope_of(entry).frame, None, 0, None, ())
                )
                slip = Slip(mistakes.NO_STEP, act, act, [])
                diagnosis = telling.diagnosis(
                    slip, [Presumption(Ground.USUAL)], f"`{ast.unparse(statement.targets[0])}`"
                )
                diagnosis.label, diagnosis.variant = "nothing calls its `step()`", "no-use"
                yield diagnosis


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


def _uses(statement: ast.Assign, entry: Entry, file: SourceFile) -> set[str]:
    """The attributes that are read of it. Any use that may hand it on counts as its `step`."""
    target = statement.targets[0]
    name, is_attribute = syntax.last_name(target), isinstance(target, ast.Attribute)
    found = set()
    for node in ast.walk(file.tree if is_attribute else entry.function or file.tree):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Constant) and child.value == name and syntax.last_name(node) == "getattr":
                found.add("step")
            elif type(child) is type(target) and syntax.last_name(child) == name and _is_read(child):
                found |= (
                    {node.attr} if isinstance(node, ast.Attribute) else set() if _only_keeps(node, file) else {"step"}
                )
    return found


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _only_keeps(user: ast.AST, file: SourceFile) -> bool:
    """It tests the optimizer, gives it a scheduler, or has Accelerate wrap it."""
    if isinstance(user, ast.Call):
        return syntax.last_name(user) in ("prepare", "exists") or "lr_scheduler." in signs.of(file).imported(user.func)
    return isinstance(user, ast.Compare | ast.If | ast.BoolOp)
