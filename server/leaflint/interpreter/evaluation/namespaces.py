"""Module globals and imports. A definition is run only when its name is first used."""

from __future__ import annotations

import ast
import builtins
from itertools import groupby
from pathlib import Path
from typing import Final

from leaflint.index import syntax
from leaflint.index.facts import facts_of
from leaflint.index.functions import functions_of
from leaflint.interpreter.evaluation import expressions, refusals, statements
from leaflint.interpreter.state.errors import PythonRefuses, Raised
from leaflint.interpreter.state.frames import Namespace
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import MISSING, Extent, Library, Seq, Table, Value
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.notebook import Notebook

_BUILTINS: Final = {name: Library(f"builtins.{name}") for name in dir(builtins) if not name.startswith("__")}
_PURE_CALLS: Final = frozenset({"namedtuple", "partial", "frozenset", "tuple", "dict", "float", "int"})
_SHORT_MODULE: Final = 250
_MOST_STAR_IMPORTS: Final = 80


def open_namespace(m: Machine, path: Path) -> Namespace | None:
    namespace = m.namespaces.get(path)
    if namespace is None:
        try:
            file = m.project.load(path) if path.suffix == ".py" else SourceFile(path / "__init__.py", "")
        except SourceError:
            return None
        namespace = m.namespaces[path] = Namespace(path, file)
    return namespace


def import_module(m: Machine, name: str, level: int, node: ast.AST) -> Value:
    path = m.project.resolve(m.frame.namespace.file.path, name, level)
    if path is not None and (namespace := open_namespace(m, path)) is not None:
        return namespace
    return m.unknown(node) if level else Library(name)


def import_alias(m: Machine, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
    if isinstance(statement, ast.Import):
        return import_module(m, alias.name if alias.asname else alias.name.partition(".")[0], 0, statement)
    module = import_module(m, statement.module or "", statement.level, statement)
    if isinstance(module, Library):
        return Library(f"{module.name}.{alias.name}")
    if isinstance(module, Namespace):
        return module_attribute(m, module, alias.name, statement)
    return m.unknown(statement)


def module_attribute(m: Machine, namespace: Namespace, name: str, node: ast.AST) -> Value:
    namespace.asked.add(name)
    path = m.project.submodule(namespace.path, name)
    is_bound = path is None or name in namespace.variables or name in syntax.binders(namespace.file.tree)
    value = _find(m, namespace, name) if is_bound else MISSING
    if value is MISSING and path is not None:
        value = open_namespace(m, path) or MISSING
    if value is MISSING:
        value = namespace.variables[name] = m.derive("input", name, (), node)
    return value


def global_value(m: Machine, namespace: Namespace, name: str, node: ast.AST) -> Value:
    if name == "__name__":
        return "__main__" if m.is_program and namespace.file is m.file else namespace.path.stem
    value = _find(m, namespace, name)
    if value is MISSING:
        if name not in _BUILTINS and isinstance(node, ast.Name):
            refusals.check_name(m, node)
        value = _BUILTINS.get(name) or m.derive("input", name, (), node)
        namespace.variables[name] = value
    return value


def is_deferred(namespace: Namespace, statement: ast.stmt) -> bool:
    """Whether a top-level definition or import can wait until its name is used."""
    table = syntax.binders(namespace.file.tree)
    for default in statement.args.defaults if isinstance(statement, syntax.FUNCTIONS) else ():
        if isinstance(default, ast.Name) and len(table.get(default.id, ())) > 1:
            return False
    for decorator in getattr(statement, "decorator_list", ()):
        # A decorator defined in this file may fill a registry.
        names = syntax.names_used(decorator)
        if any(not isinstance(binder, syntax.IMPORTS) for name in names for binder in table.get(name, ())):
            return False
    return all(name == "*" or table.get(name) == [statement] for name in syntax.names_bound_by(statement))


def _find(m: Machine, namespace: Namespace, name: str) -> Value:
    value = namespace.variables.get(name, MISSING)
    if value is not MISSING or name in namespace.pending:
        return value
    namespace.asked.add(name)
    table = syntax.binders(namespace.file.tree)
    if name not in table and "*" not in table:
        return MISSING
    saved = m.frame, m.statement
    m.frame = namespace.frame()
    m.frame.depth = saved[0].depth + 1
    namespace.pending.add(name)
    try:
        value = _define(m, namespace, name, table[name]) if name in table else MISSING
        if value is MISSING:
            value = _from_star_imports(m, name, table.get("*", []))
    finally:
        namespace.pending.discard(name)
        m.frame, m.statement = saved
    if value is not MISSING:
        namespace.variables[name] = value
    return value


def _define(m: Machine, namespace: Namespace, name: str, candidates: list[ast.stmt]) -> Value:
    binder = _main_binder(namespace, candidates)
    if binder is not None:
        m.statement = binder
    if isinstance(binder, syntax.IMPORTS):
        alias = next(a for a in binder.names if (a.asname or a.name.partition(".")[0]) == name)
        return import_alias(m, binder, alias)
    if isinstance(binder, syntax.DEFINITIONS):
        return statements.define(m, binder)
    if namespace.started:
        return MISSING
    is_worth_running = m.is_program and syntax.statement_count(namespace.file.tree) <= _SHORT_MODULE
    if isinstance(binder, (ast.Assign, ast.AnnAssign)) and binder.value and is_fixed(namespace, name, binder):
        if is_worth_running and isinstance(binder.value, (ast.List, ast.Dict)):
            return _after_running(m, namespace, name)
        value = expressions.evaluate(m, binder.value)
        if isinstance(value, Table) or (isinstance(value, Seq) and value.kind != "tuple"):
            value.extent = Extent.OPEN
        return value
    if m.is_program:
        return _after_running(m, namespace, name)
    return m.derive("input", name, (), candidates[0])


def _after_running(m: Machine, namespace: Namespace, name: str) -> Value:
    m.domain.at_top_level(lambda: run_top_level(m, namespace))
    return namespace.variables.get(name, MISSING)


def _main_binder(namespace: Namespace, candidates: list[ast.stmt]) -> ast.stmt | None:
    """The statement that gives a name its value, passing over fallbacks such as `except ImportError: x = None`."""
    if len(candidates) == 1:
        return candidates[0]
    real = [c for c in candidates if not (isinstance(c, ast.Assign) and isinstance(c.value, ast.Constant))]
    if not real or not all(isinstance(c, (*syntax.IMPORTS, *syntax.DEFINITIONS)) for c in real):
        return None
    return real[-1] if real[-1] in namespace.file.tree.body else real[0]


def is_fixed(namespace: Namespace, name: str, binder: ast.Assign | ast.AnnAssign) -> bool:
    """Whether a global is a constant, an alias or a literal table, which no code is likely to replace."""
    if not _is_plain_definition(binder) or binder not in namespace.file.tree.body:
        return False
    return name not in declared_globals(namespace.file)


@syntax.per_node
def declared_globals(file: SourceFile) -> frozenset[str]:
    entries = functions_of(file.tree) if file.may_mention("global") else []
    functions = (entry.function for entry in entries if entry.function)
    return frozenset(name for function in functions for name in syntax.outer_names_assigned(function))


@syntax.per_node
def _is_plain_definition(binder: ast.Assign | ast.AnnAssign) -> bool:
    target = binder.targets[0] if isinstance(binder, ast.Assign) else binder.target
    value = binder.value
    if not isinstance(target, ast.Name) or value is None:
        return False
    if isinstance(value, (ast.List, ast.Set)) and not value.elts:
        return False
    if isinstance(value, ast.Dict) and not value.keys:
        return False
    if isinstance(value, ast.Lambda) or _is_table_of_choices(value):
        return True
    return all(syntax.last_name(n) in _PURE_CALLS for n in ast.walk(value) if isinstance(n, ast.Call))


def _is_table_of_choices(value: ast.expr) -> bool:
    """Such as `{"relu": nn.ReLU(), "tanh": nn.Tanh()}`, bare or in a container."""
    table = value.args[0] if isinstance(value, ast.Call) and len(value.args) == 1 else value
    items = table.values if isinstance(table, ast.Dict) else []
    return len(items) > 1 and all(isinstance(item, ast.Call) and not item.args for item in items)


def _from_star_imports(m: Machine, name: str, imports: list[ast.stmt]) -> Value:
    if name in _BUILTINS or name.startswith("_") or len(imports) > _MOST_STAR_IMPORTS:
        return MISSING
    for statement in reversed(imports):
        assert isinstance(statement, ast.ImportFrom)
        module = import_module(m, statement.module or "", statement.level, statement)
        may_have = isinstance(module, Namespace) and module.whole_file().may_mention(name, "*")
        if may_have and isinstance(module, Namespace) and _is_exported(module, name):
            value = _find(m, module, name)
            if value is not MISSING:
                return value
        if isinstance(module, Library) and m.domain.exports(f"{module.name}.{name}"):
            return Library(f"{module.name}.{name}")
    return MISSING


def _is_exported(module: Namespace, name: str) -> bool:
    listings = syntax.binders(module.file.tree).get("__all__", [])
    listed = listings[0].value if len(listings) == 1 and isinstance(listings[0], ast.Assign) else None
    if not isinstance(listed, (ast.List, ast.Tuple)) or _changes_exports(module.file.tree):
        return True
    return any(not isinstance(entry, ast.Constant) or entry.value == name for entry in listed.elts)


def _changes_exports(tree: ast.Module) -> bool:
    calls = (call for name in ("append", "extend") for call in facts_of(tree).calls.get(name, ()))
    return any(isinstance(c.func, ast.Attribute) and syntax.last_name(c.func.value) == "__all__" for c in calls)


def run_for_effects(m: Machine, statement: ast.Import | ast.ImportFrom) -> None:
    """Runs an imported module at once if its top level changes state that the importer then depends on."""
    for name in (
        [statement.module or ""] if isinstance(statement, ast.ImportFrom) else [a.name for a in statement.names]
    ):
        module = import_module(m, name, getattr(statement, "level", 0), statement)
        if isinstance(module, Namespace) and not module.started and m.domain.has_lasting_effects(module.file):
            run_top_level(m, module)


def run_top_level(m: Machine, namespace: Namespace, chapter: list[ast.stmt] | None = None) -> None:
    namespace.started = True
    saved = m.frame, m.statement, m.iteration, m.shortened
    m.frame, m.iteration, m.shortened = namespace.frame(), None, None
    try:
        file = namespace.whole_file()
        if file.notebook is None:
            statements.execute(m, chapter or file.tree.body)
        else:
            _run_cells(m, chapter or file.tree.body, file.notebook)
    except Raised as raised:
        m.raised_at = raised.site  # The program ends here; what it did so far is still judged.
    finally:
        m.frame, m.statement, m.iteration, m.shortened = saved


def _run_cells(m: Machine, body: list[ast.stmt], notebook: Notebook) -> None:
    """A mistake ends only its cell. What it lacks was often defined in a cell that has been deleted since."""
    top = m.frame
    for _, cell in groupby(body, lambda statement: notebook.locate(statement.lineno)[0]):
        try:
            statements.execute(m, list(cell))
        except PythonRefuses as refusal:
            m.frame, m.raised_at = top, refusal.site
