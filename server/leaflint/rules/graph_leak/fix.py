"""Repairs for graphs that are kept from one step to the next."""

from __future__ import annotations

import ast

from leaflint.fixes.editing import aliases, expressions, sites, syntax, variables
from leaflint.fixes.editing.attempt import expect, fix, present, require
from leaflint.fixes.repairs import grad_mode, onward
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Seq, Table
from leaflint.model.events import Kept
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix


def evaluate_without_grad(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "evaluation")
    kept = diagnosis.event.site
    loops = (each.loop for each in kept.iterations())
    loop = present(next((each for each in loops if isinstance(each.node, ast.For | ast.While)), None))
    site = sites.in_loop(kept, loop)
    require(not syntax.calls([loop.node], "backward", "grad"))
    require(not onward.may_be_differentiated(kept.file, _what_is_kept(kept)[0]))
    return fix("Evaluate under `no_grad`", grad_mode.wrap(site.file, [expect(loop.node, ast.stmt)], "no_grad"))


def average_without_grad(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "average")
    site = diagnosis.site
    require(isinstance(diagnosis.event, Kept) and not isinstance(site.statement, ast.Return))
    return fix("Update the average under `no_grad`", grad_mode.wrap(site.file, [site.statement], "no_grad"))


def keep_the_value(diagnosis: Diagnosis) -> Fix:
    return _keep(diagnosis, may_be_a_number=True)


def keep_a_tensor(diagnosis: Diagnosis) -> Fix:
    """For when code further on turns out to need one."""
    return _keep(diagnosis, may_be_a_number=False)


def _keep(diagnosis: Diagnosis, may_be_a_number: bool) -> Fix:
    require(diagnosis.variant != "average")
    kept = expect(diagnosis.event, Kept)
    site, file = kept.site, kept.site.file
    holder, given = _what_is_kept(site)
    require(not onward.may_be_differentiated(file, holder))
    item = next(reversed(parts_of(kept.holder)), None)
    if isinstance(item, Seq | Table) and not isinstance(given[0], ast.Tuple | ast.List | ast.Dict):
        edits = expressions.replace(file, given[0], sites.detached(expressions.operand_text(file, given[0]), item))
        return fix("Keep the values without their graphs: add `.detach()`", edits)
    live = [inner for part in given if sites.may_have_graph(site, part) for inner in _narrowed(site, part)]
    live = live or [part for part in given if not isinstance(part, ast.Tuple | ast.List | ast.Dict)]
    require(not any(isinstance(sites.value_of(site, part), Seq | Table) for part in live))
    is_one_number = kept.tensor.shape == () and len(live) == 1 and not aliases.qualified(file, site.node)
    suffix = ".item()" if may_be_a_number and is_one_number and _takes_numbers(site, holder) else ".detach()"
    places = [_at_the_caller(site, part) for part in (*live, *_first_values(site, holder, live))]
    edits = [edit for place, node in places for edit in expressions.append(place.file, node, suffix)]
    return fix(f"Keep the value without its graph: add `{suffix}`", list(dict.fromkeys(edits)))


def _first_values(site: Site, holder: ast.expr, live: list[ast.expr]) -> list[ast.expr]:
    """Where a running average starts from the same tensor: `mean = x if mean is None else ...`."""
    stores = (node for node in ast.walk(sites.scope(site)) if isinstance(node, ast.Assign))
    values = [store.value for store in stores if syntax.same(store.targets[0], holder)]
    values += [side for value in values if isinstance(value, ast.IfExp) for side in (value.body, value.orelse)]
    return [value for value in values if any(syntax.same(value, part) for part in live)]


def _what_is_kept(site: Site) -> tuple[ast.expr, list[ast.expr]]:
    """The total or the container, and what is added to it."""
    statement, node = site.statement, site.node
    if isinstance(statement, ast.AugAssign):
        return statement.target, [statement.value]
    if isinstance(node, ast.Call) and syntax.called(node) in ("append", "appendleft", "add_", "insert"):
        return syntax.receiver(node), [present(next(reversed(node.args), None))]
    target, value = syntax.assignment(statement)
    if not isinstance(node, ast.BinOp | ast.Call):
        return target, [value]
    own = ast.unparse(target.value if isinstance(target, ast.Subscript) else target)
    added = [each for each in sites.operands(node) if own not in variables.reads([each])]
    return target, [each for each in added if isinstance(node, ast.BinOp) or sites.may_have_graph(site, each)]


def _narrowed(site: Site, node: ast.expr) -> list[ast.expr]:
    """The parts of an expression that bring the graph."""
    if isinstance(node, ast.Tuple | ast.List | ast.Dict):
        parts = node.values if isinstance(node, ast.Dict) else node.elts
        return [inner for part in parts if sites.may_have_graph(site, part) for inner in _narrowed(site, part)]
    live = [side for side in sites.operands(node) if sites.may_have_graph(site, side)]
    return _narrowed(site, live[0]) if isinstance(node, ast.BinOp) and len(live) == 1 else [node]


def _takes_numbers(site: Site, holder: ast.expr) -> bool:
    """Whether all the code that can see a total or a list would work with Python numbers in it."""
    if not isinstance(holder, ast.Name):
        return False
    scope = sites.scope(site)
    flow = variables.dependants(syntax.simple_statements(scope.body), [site.statement])
    names = variables.changes(flow)
    for node in syntax.walk(each for each in flow if each is not site.statement):
        is_method = syntax.attribute_name(node) not in ("", "append", "format")
        is_tensor_use = is_method or aliases.qualified(site.file, node).startswith("torch.")
        if (is_tensor_use or isinstance(node, ast.Return)) and names & variables.reads([node]):
            return False
    return holder.id not in variables.parameters(scope) and not variables.is_shared(scope, holder.id)


def _at_the_caller(site: Site, node: ast.expr) -> tuple[Site, ast.expr]:
    """A meter's other callers may pass it numbers, so the argument is changed rather than the parameter."""
    function, caller = site.frame.function, site.frame.caller
    if function is None or caller is None or not isinstance(node, ast.Name) or not isinstance(caller.node, ast.Call):
        return site, node
    names = [each.arg for each in function.node.args.args][1 if function.owner else 0 :]
    is_trained_on = syntax.calls([function.node], "backward", "grad")
    is_meter = isinstance(caller.statement, ast.Expr) and not is_trained_on
    if node.id not in names or not is_meter or variables.definition(site.file, node):
        return site, node
    require(syntax.called(caller.node) == function.name)
    return caller, syntax.argument(caller.node, names.index(node.id), node.id)


REPAIRS = (average_without_grad, evaluate_without_grad, keep_the_value, keep_a_tensor)
