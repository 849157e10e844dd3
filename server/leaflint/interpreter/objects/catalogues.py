"""A package that is used as a catalogue of models, as in `models.__dict__[name]` or `getattr(models, name)`."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.index import syntax
from leaflint.interpreter.evaluation import expressions, namespaces
from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.frames import Namespace
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Class, Function, Value

_MOST_TRIED: Final = 4


def look_up(m: Machine, node: ast.Subscript) -> Value:
    """MISSING unless it indexes the variables of one of the project's modules."""
    match node.value:
        case ast.Attribute(ast.Name() | ast.Attribute() as owner, "__dict__"):
            pass
        case ast.Call(ast.Name("vars"), [ast.Name() | ast.Attribute() as owner]):
            pass
        case _:
            return MISSING
    if not isinstance(package := expressions.evaluate(m, owner), Namespace):
        return MISSING
    name = m.likely(expressions.evaluate(m, node.slice))
    found = (
        namespaces.module_attribute(m, package, name, node) if isinstance(name, str) else any_model(m, package, node)
    )
    return m.unknown(node) if found is MISSING else found


def any_model(m: Machine, package: Namespace, node: ast.AST) -> Value:
    """The name is not known, so the first model that the package offers stands for the user's choice."""
    if package.path.name != "__init__.py" or not m.frame.is_main_line:
        return MISSING
    imports = (each for each in package.whole_file().tree.body if isinstance(each, ast.ImportFrom))
    offered = [name for each in imports for name in syntax.names_bound_by(each) if name[0] not in "_*"]
    for name in offered[:_MOST_TRIED]:
        found = namespaces.module_attribute(m, package, name, node)
        if _makes_a_model(m, found):
            return found if m.assume(f"when the model is `{name}`", node) else MISSING
    return MISSING


def _makes_a_model(m: Machine, maker: Value) -> bool:
    """A class with a `forward`, or a function that names one of its own file's."""
    if isinstance(maker, Function):
        defined = syntax.binders(maker.namespace.whole_file().tree)
        named = (each for name in syntax.names_used(maker.node) for each in defined.get(name, ()))
        return any(isinstance(each, ast.ClassDef) and "forward" in syntax.binders(each) for each in named)
    return isinstance(maker, Class) and attributes.member(m, maker.lineage, "forward") is not MISSING
