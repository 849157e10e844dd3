"""What the user calls the tensors of one run."""

from __future__ import annotations

import ast
from collections.abc import Set
from functools import cached_property

from leaflint.ide.wording import brief
from leaflint.interpreter.state.values import Instance, Symbol, Value
from leaflint.model.graph.tensors import Tensor
from leaflint.model.nn import modules
from leaflint.model.world import World


class Names:
    def __init__(self, world: World) -> None:
        self._world = world
        self._assigned: dict[Value, ast.AST] = {}
        self._passed: dict[Value, ast.arg] = {}
        self._parts: dict[Instance, dict[Instance, str]] = {}

    def note(self, target: ast.AST, value: Value) -> None:
        """The first name that a value gets is the one that it keeps."""
        if isinstance(value, Tensor | Instance | Symbol):
            if isinstance(target, ast.arg):
                self._passed.setdefault(value, target)
            elif isinstance(target, ast.Name | ast.Attribute):
                self._assigned.setdefault(value, target)

    def of(self, tensor: Tensor) -> str:
        """Ask once the run has ended. `model.*` stands for all the parameters of a model whose code is out of sight."""
        if name := self._parameters.get(tensor):
            return name
        if tensor.stands_for is not None:
            return f"{self._name(tensor.stands_for) or brief(tensor.site.text)}.*"
        return self._name(tensor) or self._name(self._symbols.get(tensor)) or _unnamed(tensor)

    def models_of(self, tensors: Set[Tensor]) -> dict[str, Instance]:
        """The outermost modules that hold any of some tensors, by their names."""
        return {self._name(root): root for root, held in self._outermost.items() if not tensors.isdisjoint(held)}

    def in_use(self, reached: Set[Tensor]) -> set[Tensor]:
        """The parameters of the models that are reached, trained or have a variable to themselves, and those of none.

        What has been replaced is not among them, nor what is only guessed to be a layer.
        """
        trained = {
            *reached,
            *(tensor for module, _ in self._world.listed for tensor in self._outermost.get(module, ())),
        }
        taken = self.models_of(trained).keys()
        models = (
            held
            for root, held in self._outermost.items()
            if not trained.isdisjoint(held)
            or (isinstance(self._assigned.get(root), ast.Name) and self._name(root) not in taken)
        )
        alone = (leaf for leaf in self._world.leaves if leaf.owner is None and leaf not in self._parameters)
        return {*(tensor for held in models for tensor in held if tensor.stands_for is None), *alone}

    def of_module(self, module: Instance, outer: Instance | None) -> str:
        """As the module that calls it names it, or else as the program does."""
        if outer is not None and outer not in self._parts:
            self._parts[outer] = {part: path for path, part in modules.descendants(outer) if isinstance(part, Instance)}
        path = self._parts[outer].get(module) if outer else None
        return brief(path.replace("?", "*")) if path else self._name(module)

    def _name(self, value: Value) -> str:
        if value in self._assigned:
            return brief(ast.unparse(self._assigned[value]))
        if isinstance(value, Instance):
            return value.cls.name
        return self._passed[value].arg if value in self._passed else ""

    @cached_property
    def _symbols(self) -> dict[Tensor, Symbol]:
        named = [value for value in (*self._passed, *self._assigned) if isinstance(value, Symbol)]
        return {symbol.meaning: symbol for symbol in named if isinstance(symbol.meaning, Tensor)}

    @cached_property
    def _parameters(self) -> dict[Tensor, str]:
        """As `named_parameters()` has them, after the name of the outermost module."""
        names: dict[Tensor, str] = {}
        for module, held in self._outermost.items():
            for tensor, path in held.items():
                names.setdefault(tensor, brief(f"{self._name(module)}.{path}".replace("?", "*"), longest=100))
        return names

    @cached_property
    def _outermost(self) -> dict[Instance, dict[Tensor, str]]:
        """Each module that is inside no other, the largest first, with its parameters and their paths."""
        owners = (leaf.owner for leaf in self._world.leaves)
        known = [value for value in (*self._assigned, *self._passed, *owners) if isinstance(value, Instance)]
        inside = {module: dict(modules.descendants(module)).values() for module in known if modules.state_of(module)}
        found: dict[Instance, dict[Tensor, str]] = {}
        covered: set[Value] = set()
        for module in sorted(inside, key=lambda module: -len(inside[module])):
            if module not in covered:
                covered.update(inside[module])
                found[module] = {tensor: path for path, tensor in modules.named_tensors(self._world, module).items()}
        return found


def _unnamed(tensor: Tensor) -> str:
    return brief(tensor.site.text) if isinstance(tensor.site.node, ast.expr) else "unknown"
