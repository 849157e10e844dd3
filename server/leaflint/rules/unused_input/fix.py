"""Repairs for a gradient with respect to a tensor that the output does not depend on."""

from __future__ import annotations

import ast
import sys
from contextlib import suppress
from types import EllipsisType

from leaflint.fixes.editing import aliases, expressions, sites, statements, syntax, variables
from leaflint.fixes.editing.attempt import Unfit, expect, fix, present, require
from leaflint.fixes.repairs import cuts, grad_mode, leaves
from leaflint.model.events import Refused
from leaflint.model.graph.tensors import mode_at
from leaflint.model.ops import traits
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.finding import Fix

_END = sys.maxsize


def detach_only_if_off(diagnosis: Diagnosis) -> Fix:
    site, tensor = diagnosis.event.site, present(diagnosis.tensor)
    require(diagnosis.variant == "input-without-grad" and mode_at(tensor.site).enabled is False)
    return grad_mode.detach_only_if_off(site, grad_mode.differentiated_name(site, tensor))


def flag_the_input(diagnosis: Diagnosis) -> Fix:
    site = diagnosis.event.site
    require(diagnosis.variant == "input-without-grad" and mode_at(site).enabled is not False)
    require(syntax.called(site.node) == "grad")
    return leaves.flag_when_made(site, grad_mode.differentiated(site, present(diagnosis.tensor)))


def slice_the_gradient(diagnosis: Diagnosis) -> Fix:
    """For `grad(y, x[:, 0])[0]`, where the slice or other view is a new tensor that no op has used."""
    site, tensor = diagnosis.event.site, present(diagnosis.tensor)
    file, view, given = site.file, tensor.site.node, grad_mode.differentiated(site, tensor)
    first = expect(syntax.parent(file, site.node), ast.Subscript)
    require(tensor.site.frame is site.frame and sites.stands_for(site, given, tensor))
    require(len(present(present(expect(diagnosis.event, Refused).backward).inputs)) == 1)
    method = syntax.called(view)
    require(isinstance(view, ast.Subscript) or traits.picks_or_reshapes(method))
    whole = view.value if isinstance(view, ast.Subscript) else syntax.receiver(view)
    code, name = file.segment(view), file.segment(whole)
    require(syntax.is_plain(whole) and code.startswith(name) and "\n" not in code)
    if view is not given:
        passed = syntax.between(file, tensor.site.statement, site.statement)
        require(variables.binds([tensor.site.statement, *passed]).isdisjoint(variables.reads([view])))
    edits = expressions.replace(file, given, name) + expressions.append(file, first, code.removeprefix(name))
    return fix(f"Differentiate by all of {expressions.shown(file, whole)}, and slice the gradient", edits)


def feed_the_columns(diagnosis: Diagnosis) -> Fix:
    """For columns that are cut from an input, while the model is given the input as a whole."""
    tensor = present(diagnosis.tensor)
    site, cut = tensor.site, expect(tensor.site.node, ast.Subscript)
    file, whole, block = site.file, expect(cut.value, ast.Name), syntax.block_of(site.file, site.statement)
    stores = (node for each in block if isinstance(each, ast.Assign) for node in ast.walk(each.targets[0]))
    columns = {}
    for store in (node for node in stores if isinstance(node, ast.Name)):
        with suppress(Unfit):
            columns[_column(syntax.value_stored_in(file, store), whole)] = store
    width = (present(sites.tensor_of(site, whole)).shape or (None,))[-1]
    bounds = sorted(columns)
    require(bounds and len({keeps_axis for *_, keeps_axis in bounds}) == 1)
    require(
        [start for start, *_ in bounds] == [0, *(stop for _, stop, _ in bounds[:-1])] and bounds[-1][1] in (_END, width)
    )
    cutting = [each for each in block if any(syntax.is_inside(file, store, each) for store in columns.values())]
    uses = [use for each in block if each not in cutting for use in variables.mentions(each, whole.id)]
    given = [
        use
        for use in uses
        if isinstance(call := syntax.parent(file, use), ast.Call)
        and sites.may_have_graph(site, call)
        and use in call.args
    ]
    require(len(given) == 1)
    join, edits = aliases.spell(file, whole, "torch.cat" if bounds[0][2] else "torch.stack")
    edits += expressions.replace(file, given[0], f"{join}([{', '.join(columns[each].id for each in bounds)}], dim=-1)")
    forward = syntax.holder_in(file, block, given[0])
    if late := [each for each in cutting if each in syntax.following(file, forward)]:
        edits += statements.move_before(file, late, forward)
    return fix(f"Give the model the columns of `{whole.id}`, so that its output depends on them", edits)


def _column(node: ast.expr, whole: ast.Name) -> tuple[int, int, bool]:
    """The first column of `whole[:, a:b]` or `whole[:, a]`, the one past its last, and whether it keeps that axis."""
    match node:
        case ast.Subscript(
            ast.Name(whole.id), ast.Tuple([ast.Slice(None, None, None) | ast.Constant(EllipsisType()), index])
        ):
            if isinstance(index, ast.Slice) and index.step is None:
                return _position(index.lower, 0), _position(index.upper, _END), True
            return _position(index, 0), _position(index, 0) + 1, False
    raise Unfit


def _position(node: ast.expr | None, default: int) -> int:
    return default if node is None else expect(expect(node, ast.Constant).value, int)


def leave_out_the_frozen(diagnosis: Diagnosis) -> Fix:
    """Where they are listed, so that whatever pairs them with their gradients stays in step."""
    site, tensor = diagnosis.event.site, present(diagnosis.tensor)
    require(diagnosis.variant == "input-without-grad" and tensor.is_parameter)
    file, given = site.file, syntax.argument(expect(site.node, ast.Call), 1, "inputs")
    if isinstance(given, ast.Name):
        given = syntax.assignment(present(variables.definition(file, given)))[1]
    listing = expect(given, ast.Call).args[0] if syntax.called(given) in ("list", "tuple") else given
    require(syntax.called(listing) == "parameters")
    others = (each for each in ast.walk(sites.scope(site)) if each is not listing)
    require(not any(syntax.called(each) in ("parameters", "named_parameters") for each in others))
    each = variables.unused_name(file, "p")
    edits = expressions.keep_only(file, given, listing, f"[{each} for {each} in ", f" if {each}.requires_grad]")
    return fix("Ask only for the gradients of the parameters that are not frozen", edits)


def flag_before_forward(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "late")
    backward = present(expect(diagnosis.event, Refused).backward)
    return leaves.flag_before_forward(diagnosis.site, backward.roots[0].site)


REPAIRS = (
    detach_only_if_off,
    flag_the_input,
    leave_out_the_frozen,
    slice_the_gradient,
    feed_the_columns,
    flag_before_forward,
    cuts.mend,
    cuts.stay_in_torch,
)
