"""Where a file differentiates and trains, as far as its tree shows."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator, Set
from functools import cached_property
from typing import Final

from leaflint.index import syntax
from leaflint.index.assignments import is_in_place_method
from leaflint.index.facts import Facts, facts_of
from leaflint.index.functions import Entry, FileFunctions, functions_of
from leaflint.index.syntax import FunctionNode
from leaflint.source.file import SourceFile

_BACKWARDS: Final = ("backward", "manual_backward")
_RUN_BACKWARD: Final = ("accelerate", "deepspeed", "lightning", "transformers")
_FUNCTIONS: Final = frozenset({"torch.autograd.grad", "torch.autograd.backward"})


_AUTOGRAD_WORDS: Final = frozenset(
    {"backward", "zero_grad", "step", "detach", "grad", "data", "requires_grad", "numpy", "train", "eval"}
    | {"set_grad_enabled", "append", "extend", "clear", "pop"}
)
_BUILTINS: Final = frozenset(dir(builtins)) - {"setattr", "next", "exec"}


class Signs:
    def __init__(self, file: SourceFile) -> None:
        self.tree = file.tree
        self.functions = FileFunctions(file.tree)

    @cached_property
    def imports(self) -> dict[str, str]:
        """What each name that is imported anywhere in the file stands for. Under `*`, a module of torch's."""
        scopes = (self.tree, *(entry.function for entry in self.functions.facts if entry.function))
        found: dict[str, str] = {}
        for statement in (each for scope in scopes for each in syntax.statements_in(scope.body)):
            if isinstance(statement, ast.ImportFrom):
                module = "." * statement.level + (statement.module or "")
                found |= {a.asname or a.name: f"{module}.{a.name}" for a in statement.names if a.name != "*"}
                if statement.names[0].name == "*" and module.partition(".")[0] == "torch":
                    found["*"] = module
            elif isinstance(statement, ast.Import):
                for alias, name in zip(statement.names, syntax.names_bound_by(statement), strict=True):
                    found[name] = alias.name if alias.asname else name
        for statement in self.tree.body:
            match statement:
                case ast.Assign([ast.Name(name)], value) if original := _resolved(found, value):
                    found.setdefault(name, original)  # As in `F = torch.nn.functional`.
        return found

    def imported(self, node: ast.expr) -> str:
        """`torch.nn.Linear` for `nn.Linear`, and `builtins.len` for `len`. Empty for the program's own names."""
        if (found := _resolved(self.imports, node)) or type(node) is not ast.Name:
            return found
        if node.id in syntax.binders(self.tree):
            return ""
        module = "builtins" if hasattr(builtins, node.id) else self.imports.get("*")
        return f"{module}.{node.id}" if module else ""

    def imported_calls(self, facts: Facts) -> set[str]:
        return {self.imported(call.func) for calls in facts.calls.values() for call in calls} - {""}

    def is_method(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        """Whether its first parameter is an object or a class."""
        return function in self._methods

    @cached_property
    def _methods(self) -> set[ast.AST]:
        return {
            entry.function
            for entry in self.functions.facts
            if entry.function is not None and entry.owner is not None
            if all(syntax.last_name(each) != "staticmethod" for each in entry.function.decorator_list)
        }

    def mentions(self, *names: str) -> bool:
        """Anywhere in the file."""
        everywhere = (facts_of(self.tree), *self.functions.facts.values())
        return any(facts.mentions(name) for facts in everywhere for name in names)

    def calls(self, facts: Facts, names: Set[str]) -> Iterator[ast.Call]:
        """The calls of whatever has one of these last names, under any alias."""
        for name in facts.calls.keys() & names:
            yield from facts.calls[name]
        for alias in facts.calls.keys() & self._aliases.keys():
            if self._aliases[alias] in names:
                yield from facts.calls[alias]

    def sites(self, facts: Facts) -> list[ast.Call]:
        """The calls of `backward` and `autograd.grad`."""
        return [
            call
            for call in self.calls(facts, {*_BACKWARDS, "grad"})
            if self.imported(call.func) in _FUNCTIONS
            or (isinstance(call.func, ast.Attribute) and call.func.attr in _BACKWARDS)
            if not (call.args and self._is_calculus_by_hand(call))
        ]

    def _is_calculus_by_hand(self, call: ast.Call) -> bool:
        """Autograd's `backward` returns nothing, and is not called from a file that has NumPy in place of torch."""
        return not self.imported(call.func) and (self._has_only_numpy or call in self._assigned_values)

    @cached_property
    def _assigned_values(self) -> set[ast.expr]:
        scopes = (self.tree, *(entry.function for entry in self.functions.facts if entry.function))
        statements = (each for scope in scopes for each in syntax.statements_in(scope.body))
        return {each.value for each in statements if isinstance(each, ast.Assign)}

    @cached_property
    def _has_only_numpy(self) -> bool:
        packages = {dotted.partition(".")[0] for dotted in self.imports.values()}
        return "numpy" in packages and not any("torch" in each or each in _RUN_BACKWARD for each in packages)

    def trains(self, facts: Facts) -> bool:
        """Whether it differentiates, clears gradients or steps."""
        return bool(self.sites(facts)) or "zero_grad" in facts.calls or bool(steps(facts))

    def may_train(self, code: ast.AST) -> bool:
        """Whether it trains, or mentions a function of this file that leads to training."""
        facts = facts_of(code)
        return self.trains(facts) or any(map(facts.mentions, self._training_names))

    @cached_property
    def training(self) -> set[Entry]:
        return self.functions.leading_to(e for e, facts in self.functions.facts.items() if self.trains(facts))

    @cached_property
    def _training_names(self) -> set[str]:
        return {entry.called_as for entry in self.training}

    @cached_property
    def _aliases(self) -> dict[str, str]:
        originals = {name: dotted.rpartition(".")[2] for name, dotted in self.imports.items()}
        return {name: original for name, original in originals.items() if name != original}


def _resolved(imports: dict[str, str], node: ast.expr) -> str:
    if type(node) is ast.Attribute:
        return (owner := _resolved(imports, node.value)) and f"{owner}.{node.attr}"
    return imports.get(node.id, "") if type(node) is ast.Name else ""


@syntax.per_node
def of(file: SourceFile) -> Signs:
    return Signs(file)


def leads_to_training(file: SourceFile, function: FunctionNode) -> bool:
    return function in _training_functions(file)


@syntax.per_node
def _training_functions(file: SourceFile) -> set[FunctionNode | None]:
    return (
        {entry.function for entry in of(file).training}
        if file.may_mention("backward", "zero_grad", "autograd", "step")
        else set()
    )


@syntax.per_node
def steers(statement: ast.stmt) -> bool:
    """Whether it jumps, counts or sets a switch, so that later code may go another way."""
    for each in syntax.statements_in([statement]):
        if isinstance(each, (ast.Return, ast.Continue, ast.Break, ast.AugAssign)):
            return True
        if isinstance(each, ast.Assign) and isinstance(each.value, (ast.Name, ast.Constant, ast.UnaryOp)):
            value = getattr(each.value, "value", True)
            if value != 0 or value is False:
                return True
    return False


def only_reports(statement: ast.stmt, files: Iterable[SourceFile]) -> bool:
    """Whether it does no more than print, log or save. `files` hold the methods that it could call."""
    facts = facts_of(statement)
    if not _AUTOGRAD_WORDS.isdisjoint(facts.attributes) or facts.assigned or any(map(is_in_place_method, facts.calls)):
        return False
    if steers(statement) or any(facts.constructions()):
        return False
    methods = {name for name, calls in facts.calls.items() if isinstance(calls[0].func, ast.Attribute)}
    if not _BUILTINS.issuperset(facts.calls.keys() - methods):
        return False
    return not any(entry.called_as in methods for file in files for entry in functions_of(file.tree))


def steps(facts: Facts) -> list[ast.Call]:
    """The calls that may be an optimizer's or a scaler's `step`. An environment's takes an action."""
    return [call for call in facts.calls.get("step", ()) if not call.args or "update" in facts.calls]


def clears(facts: Facts) -> bool:
    return (
        "zero_grad" in facts.attributes
        or "grad" in facts.assigned
        or ("grad" in facts.attributes and "zero_" in facts.calls)
    )
