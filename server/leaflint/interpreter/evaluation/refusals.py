"""What Python itself would refuse. It ends the path, so that no story is built on a value that cannot exist.

Each test says yes only if it is sure: code that is not in sight may define what seems to be missing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final, NoReturn

from leaflint.index import syntax
from leaflint.interpreter.evaluation import namespaces
from leaflint.interpreter.state.errors import PythonRefuses
from leaflint.interpreter.state.frames import Call, Namespace, Site
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import Function, Instance
from leaflint.source.file import SourceFile
from leaflint.source.parsing import SKIPPED_NAME

_DEFINE_NAMES: Final = frozenset({"globals", "locals", "vars", "exec", "builtins", "__builtins__", SKIPPED_NAME})
_DEFINE_ATTRIBUTES: Final = frozenset({"setattr", "__setattr__", "__getattribute__", "__dict__", "vars", SKIPPED_NAME})
_GIVEN_BY_A_HOST: Final = frozenset({"display", "get_ipython", "In", "Out", "exit", "quit", "WindowsError"})
_KEEP_THE_SIGNATURE: Final = frozenset({"staticmethod", "classmethod", "no_grad", "inference_mode"})


def check_name(m: Machine, node: ast.Name) -> None:
    """For a name that the run has no value for."""
    name, namespace = node.id, m.frame.namespace
    if name.startswith("_") or name in _GIVEN_BY_A_HOST or _may_be_global(m, namespace, name, set()):
        return
    if not any(name in _bound_in(scope) for scope in _scopes_around(namespace.file.tree, node.lineno)):
        _refuse(m, "NameError", f"`{name}` is not defined", m.site(node))


def check_attribute(m: Machine, instance: Instance, name: str, node: ast.AST) -> None:
    """For an attribute that neither the object nor its classes were seen to have."""
    cls = instance.cls
    is_written = isinstance(node, ast.Attribute) and node.attr == name and not name.startswith("_")
    if not is_written or instance.open or instance in m.exposed or cls.metaclass is not None:
        return
    if any(each.node is None or each.node.decorator_list for each in cls.lineage):
        return
    if cls.foreign and m.domain.has_attribute(instance, name) is not False:
        return
    if not any(_may_set(namespace.whole_file(), name) for namespace in m.namespaces.values()):
        _refuse(m, "AttributeError", f"`{cls.name}` has no attribute `{name}`", m.site(node))


def is_assigned_in_sight(m: Machine, instance: Instance, attribute: str) -> bool:
    """Whether a statement in any file of the run may give the object this attribute."""
    if any(cls.node and f".{attribute} =" in _mentioned_in(cls.node) for cls in instance.cls.lineage):
        return True
    return any(attribute in _assigned_from_outside(each.whole_file().tree) for each in m.namespaces.values())


@syntax.per_node
def _assigned_from_outside(tree: ast.Module) -> set[str]:
    """The attributes that a file assigns on anything but a method's own `self`."""
    targets = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {target.attr for target in targets if getattr(target.value, "id", "") != "self"}


def check_call(m: Machine, function: Function, call: Call, misfit: str) -> None:
    """For arguments that do not fit. A decorator may change them, and so may a subclass that the run does not know."""
    decorators = () if isinstance(function.node, ast.Lambda) else function.node.decorator_list
    may_be_overridden = function.owner is not None and isinstance(own := call.get(0), Instance) and own.open
    if (
        call.is_as_written
        and not may_be_overridden
        and _KEEP_THE_SIGNATURE.issuperset(map(syntax.last_name, decorators))
    ):
        _refuse(m, "TypeError", f"`{function.name}` {misfit}", m.frame.caller or m.site(call.node))


def _refuse(m: Machine, kind: str, reason: str, site: Site) -> NoReturn:
    m.domain.pass_over(None, site.node)  # Once the program is mended it goes on, so nothing is known never to happen.
    m.mistakes.append(PythonRefuses(kind, site, reason))
    raise m.mistakes[-1]


def _may_be_global(m: Machine, namespace: Namespace, name: str, seen: set[Namespace]) -> bool:
    seen.add(namespace)
    file = namespace.whole_file()
    if file.skipped or name in _bound_in(file.tree) or name in namespaces.declared_globals(file):
        return True
    # `%pylab` and its like import names that no statement shows.
    if (file.notebook and file.may_mention("pylab")) or not _DEFINE_NAMES.isdisjoint(_mentioned_in(file.tree)):
        return True
    for star in syntax.binders(file.tree).get("*", ()):
        assert isinstance(star, ast.ImportFrom)
        source = m.namespaces.get(m.project.resolve(file.path, star.module or "", star.level) or file.path / "?")
        if source is None or (source not in seen and _may_be_global(m, source, name, seen)):
            return True
    return False


def _may_set(file: SourceFile, attribute: str) -> bool:
    mentioned = _mentioned_in(file.tree)
    return (
        f".{attribute} =" in mentioned or repr(attribute) in mentioned or not _DEFINE_ATTRIBUTES.isdisjoint(mentioned)
    )


@syntax.per_node
def _mentioned_in(tree: ast.AST) -> set[str]:
    """Names and attributes as they are, each assigned attribute as `.name =`, and each text in quotes."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Attribute):
            found.add(f".{node.attr} =" if isinstance(node.ctx, ast.Store) else node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.add(repr(node.value))
    return found


def _scopes_around(scope: ast.AST, line: int) -> Iterator[ast.AST]:
    for node in _own_nodes(scope):
        if isinstance(node, syntax.DEFINITIONS) and node.lineno <= line <= (node.end_lineno or 0):
            yield node
            yield from _scopes_around(node, line)


@syntax.per_node
def _bound_in(scope: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in _own_nodes(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.keyword):
            # Definitions, parameters, handlers, patterns and type parameters.
            names.update(
                name for field in ("name", "arg", "rest") if isinstance(name := getattr(node, field, None), str)
            )
    return names


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Without the insides of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        yield node
        if not isinstance(node, syntax.DEFINITIONS):
            pending += ast.iter_child_nodes(node)
