"""A class that no code is seen to build, but that one of the project's YAML files names with its arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.interpreter.evaluation import functions
from leaflint.interpreter.objects import classes
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import Class, Table
from leaflint.libraries import driving, hydra, yaml
from leaflint.model.world import World


def constructor_call(w: World, cls: Class, node: ast.AST) -> Call | None:
    """The first such file stands for all. A finding that needs it names it."""
    for target, path in w.m.project.configs_naming(cls.name):
        file = yaml.load(w, path)
        if file is None or not _names(target, cls):
            continue
        data = next(_nodes(yaml.data_of(file), target), None)
        if data is not None and w.m.assume(f"as {path.name} configures `{cls.name}`", node):
            config = yaml.as_value(w, data, node)
            return _call(w, cls, config, node) if isinstance(config, Table) else None
    return None


def _names(target: str, cls: Class) -> bool:
    """By its own module, or by a package above that."""
    folders = cls.frame.namespace.path.with_suffix("").parts if cls.frame is not None else ()
    return f"/{'/'.join(target.split('.')[:-1])}/" in f"/{'/'.join(folders)}/"


def _nodes(data: object, target: str) -> Iterator[object]:
    pending = [data]
    for part in pending:
        if isinstance(part, dict) and target in (part.get("_target_"), part.get("target")):
            yield part
        pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


def _call(w: World, cls: Class, config: Table, node: ast.AST) -> Call:
    """Other files, or the code that builds it, may add more arguments."""
    if "_target_" not in config.entries:
        arguments = driving.entry(config, "params")
        given = arguments.entries.values() if isinstance(arguments, Table) else ()
        return Call(node, [], {key: value for key, value in given if isinstance(key, str)}, more_keywords=True)
    constructor = next((method for _, method in classes.methods_of(cls) if method.name == "__init__"), None)
    parameters = functions.parameters(constructor.args)[1:] if constructor else []
    if len(parameters) == 1 and parameters[0][0].arg not in config.entries:
        return Call(node, [config])  # It takes the whole configuration.
    return Call(node, [], hydra.arguments_of(w, config, node), more_keywords=True)
