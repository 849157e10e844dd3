"""Code that runs when a class is defined: its decorators, and a base's `__init_subclass__`."""

from __future__ import annotations

import ast

from leaflint.interpreter.evaluation import calls, expressions
from leaflint.interpreter.objects import attributes
from leaflint.interpreter.state.errors import Raised
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.machine import Machine
from leaflint.interpreter.state.values import Bound, Class, Descriptor, Function, Library, Method, Value


def finish(m: Machine, cls: Class, node: ast.ClassDef) -> Value:
    """What the class's name is bound to. A hook that cannot be followed is taken to leave the class as it is."""
    result: Value = cls
    try:
        _tell_bases(m, cls, node)
        for decorator in reversed(node.decorator_list):
            result = _decorate(m, decorator, result)
    except Raised:
        pass  # Python would have stopped at the import, so the real program takes another path through the hook.
    return result


def _tell_bases(m: Machine, cls: Class, node: ast.ClassDef) -> None:
    hook = attributes.member(m, cls.lineage[1:], "__init_subclass__")
    hook = hook.function if isinstance(hook, Descriptor) else hook
    if isinstance(hook, Function) and calls.is_short(hook):
        named = (keyword for keyword in node.keywords if keyword.arg != "metaclass")
        keywords = {keyword.arg: expressions.evaluate(m, keyword.value) for keyword in named if keyword.arg}
        calls.invoke(m, hook, Call(node, [cls], keywords))


def _decorate(m: Machine, node: ast.expr, cls: Value) -> Value:
    decorator = expressions.evaluate(m, node.func if isinstance(node, ast.Call) else node)
    function = decorator.target if isinstance(decorator, Bound) else decorator
    is_modelled = isinstance(function, Method) or (isinstance(function, Library) and m.domain.exports(function.name))
    if not is_modelled and not (isinstance(function, Function) and calls.is_short(function)):
        return cls
    result = calls.apply_decorator(m, decorator, node, cls)
    return result if isinstance(result, (Class, Function)) else cls
