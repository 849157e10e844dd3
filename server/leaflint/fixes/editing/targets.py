"""Whether what a fix assigns to can be assigned to."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from leaflint.fixes.editing import sites
from leaflint.index.syntax import last_name
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Instance, Seq
from leaflint.source.edits import EditConflict
from leaflint.source.span import Edit


def can_all_be_assigned(edits: Iterable[Edit], places: list[Site]) -> bool:
    """Judges each attribute or item that the edits newly assign to, by what its owner holds at the story's places."""
    for file in {place.file for place in places}:
        own = [edit for edit in edits if edit.span.path == file.path]
        if not any("=" in edit.text for edit in own):
            continue
        try:
            after = file.edited(own).tree
        except EditConflict:
            return False
        known = {ast.dump(target) for target in _targets(file.tree)}
        new = [target for target in _targets(after) if ast.dump(target) not in known]
        if any(_is_read_only(target, place) for target in new for place in places if place.file is file):
            return False
    return True


def _targets(tree: ast.Module) -> Iterator[ast.Attribute | ast.Subscript]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield node


def _is_read_only(target: ast.Attribute | ast.Subscript, place: Site) -> bool:
    owner = sites.value_of(place, target.value)
    if isinstance(owner, Seq):
        return owner.kind == "tuple"
    if isinstance(target, ast.Subscript):
        return False
    if isinstance(owner, Instance):
        classes = [cls.node for cls in owner.cls.lineage if cls.node is not None]
        return any(map(_is_frozen, classes)) or _has_only_a_getter(classes, target.attr)
    # Of an unknown object, any class in the file may be the class.
    return _has_only_a_getter([n for n in ast.walk(place.file.tree) if isinstance(n, ast.ClassDef)], target.attr)


def _is_frozen(cls: ast.ClassDef) -> bool:
    options = (keyword for each in cls.decorator_list if isinstance(each, ast.Call) for keyword in each.keywords)
    is_frozen = any(each.arg == "frozen" and getattr(each.value, "value", True) for each in options)
    return is_frozen or any(last_name(base) == "NamedTuple" for base in cls.bases)


def _has_only_a_getter(classes: list[ast.ClassDef], name: str) -> bool:
    methods = (each for cls in classes for each in cls.body if isinstance(each, ast.FunctionDef) and each.name == name)
    decorators = {last_name(decorator) for method in methods for decorator in method.decorator_list}
    return "property" in decorators and "setter" not in decorators
