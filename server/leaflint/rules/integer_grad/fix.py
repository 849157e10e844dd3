"""Repairs for a tensor of integers or booleans that is asked for gradients."""

from __future__ import annotations

import ast

from leaflint.fixes.editing import aliases, expressions, sites, statements, syntax, variables
from leaflint.fixes.editing.attempt import expect, fix, present, require
from leaflint.fixes.repairs import leaves
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import FlagSet, Refused, UsedAsIndex
from leaflint.model.ops import traits
from leaflint.rules.diagnosis import Diagnosis, assigned_to
from leaflint.rules.finding import Fix
from leaflint.source.file import SourceFile

# They give integers only because of how their numbers were typed.
_INTEGER_BY_ACCIDENT = frozenset({"tensor", "arange", "full", "from_numpy", "as_tensor"})
_TAKE_GRADIENTS = ("torch.optim", "torch.autograd.grad")


def _flagged(site: Site) -> ast.expr:
    """The expression whose value is asked for gradients."""
    node = site.node
    if isinstance(node, ast.Attribute):
        return node.value
    call = expect(node, ast.Call)
    if syntax.called(call) in ("Parameter", "Variable"):
        return syntax.argument(call, 0, "data")
    return syntax.receiver(call) if syntax.called(call) == "requires_grad_" else call


def _is_differentiated(site: Site) -> bool:
    """Whether its own function asks for this tensor's gradient, or optimizes it."""
    path, scope = syntax.path_of(assigned_to(site) or _flagged(site)), sites.scope(site)
    calls = (node for node in ast.walk(scope) if isinstance(node, ast.Call))
    takers = (call for call in calls if aliases.qualified(site.file, call).startswith(_TAKE_GRADIENTS))
    return path is not None and (variables.has_grad_read(scope, path) or path in variables.reads(takers))


def _is_integer_by_accident(file: SourceFile, node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        made = variables.definition(file, node)
        return isinstance(made, ast.Assign) and _is_integer_by_accident(file, made.value)
    if isinstance(node, ast.Call) and aliases.qualified(file, node):
        return syntax.called(node) in _INTEGER_BY_ACCIDENT and syntax.keyword(node, "dtype") is None
    if traits.rearranges(syntax.called(node)):
        return _is_integer_by_accident(file, syntax.receiver(node))
    return isinstance(node, ast.Subscript | ast.BinOp) and _is_integer_by_accident(file, sites.operands(node)[0])


def _is_parameter(site: Site) -> bool:
    return aliases.qualified(site.file, site.node).endswith(".Parameter")


def make_it_float(diagnosis: Diagnosis) -> Fix:
    require(diagnosis.variant == "integer-flag")
    site, dtype = diagnosis.site, present(diagnosis.tensor).dtype
    require(dtype == "uint8" or (dtype != "bool" and _is_integer_by_accident(site.file, _flagged(site))))
    require(not _is_counted(site) if _is_parameter(site) else _is_differentiated(site))
    return _as_float(diagnosis)


def train_it_as_float(diagnosis: Diagnosis) -> Fix:
    """It comes last: where nothing else has a graph, the flag was needed."""
    tensor = present(diagnosis.tensor)
    require(diagnosis.variant == "integer-flag" and tensor.dtype != "bool" and not _is_counted(diagnosis.site))
    require(not diagnosis.events_of(UsedAsIndex) and diagnosis.events_of(Refused)[1:])
    return _as_float(diagnosis)


def flag_only_floats(diagnosis: Diagnosis) -> Fix:
    """For a statement that also meets tensors that can have gradients."""
    site = diagnosis.site
    require(
        diagnosis.variant == "integer-flag"
        and any(each.site.node is site.node for each in diagnosis.events_of(FlagSet))
    )
    tensor = _flagged(site)
    require(syntax.is_plain(tensor) and (isinstance(site.statement, ast.Expr) or isinstance(site.node, ast.Attribute)))
    edits = statements.wrap(site.file, [site.statement], f"if {site.file.segment(tensor)}.is_floating_point():")
    return fix("Ask for gradients only where they can exist", edits)


def _as_float(diagnosis: Diagnosis) -> Fix:
    site, dtype = diagnosis.site, present(diagnosis.tensor).dtype
    file, values = site.file, _flagged(site)
    if values is site.node:
        name, edits = aliases.spell(file, values, "torch.float32")
        edits += expressions.set_keyword(file, expect(values, ast.Call), "dtype", name)
    elif isinstance(site.statement, ast.Expr) or isinstance(site.node, ast.Attribute):
        path = present(syntax.path_of(values))
        edits = statements.insert_before(file, site.statement, f"{path} = {path}.float()")
    else:
        edits = expressions.append(file, values, ".float()")
    may_be_tokens = dtype != "uint8" and not _is_parameter(site) and "Embedding" in file.text
    return fix("Make the values floating point, so that they can have gradients", edits, automatic=not may_be_tokens)


def _is_counted(site: Site) -> bool:
    """Whether its class uses an attribute as an index or a counter."""
    path = syntax.path_of(assigned_to(site) or site.node)
    nodes = list(ast.walk(site.file.tree))
    indices: list[ast.AST] = [node.slice for node in nodes if isinstance(node, ast.Subscript)]
    indices += [node for node in nodes if syntax.called(node) in ("gather", "index_select", "embedding", "scatter")]
    return path in variables.reads(indices) | variables.binds(n for n in nodes if isinstance(n, ast.AugAssign))


def ask_for_no_gradient(diagnosis: Diagnosis) -> Fix:
    site = diagnosis.site
    require(diagnosis.variant in ("integer-flag", "index") and not _is_differentiated(site))
    if not _is_parameter(site):
        return fix("Do not ask for gradients: indices, labels and masks have none", leaves.drop_flag(site))
    call = expect(site.node, ast.Call)
    require(len(call.args) < 2)
    edits = expressions.set_keyword(site.file, call, "requires_grad", "False")
    return fix("Keep it with the module, untrained: pass `requires_grad=False`", edits)


def freeze_it(diagnosis: Diagnosis) -> Fix:
    site = diagnosis.site
    require(diagnosis.variant == "integer-data")
    owner = expect(site.node, ast.Attribute).value
    require(syntax.is_plain(owner))
    edits = statements.insert_before(site.file, site.statement, f"{site.file.segment(owner)}.requires_grad_(False)")
    return fix("Store the integers, and train this tensor no more", edits, automatic=False)


def cast_the_values(diagnosis: Diagnosis) -> Fix:
    site = diagnosis.site
    require(diagnosis.variant == "integer-data")
    owner = expect(site.node, ast.Attribute).value
    require(syntax.is_plain(owner))
    value = syntax.value_stored_in(site.file, site.node)
    edits = expressions.append(site.file, value, f".to({site.file.segment(owner)}.dtype)")
    return fix("Store these values as floating point, so that it can still train", edits)


REPAIRS = (flag_only_floats, make_it_float, ask_for_no_gradient, train_it_as_float, cast_the_values, freeze_it)
