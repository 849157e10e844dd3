"""What an audit observed of the tensor that a person is pointing at."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from leaflint.ide.lookup import covers
from leaflint.ide.wording import brief, focus_of
from leaflint.index import addresses
from leaflint.project.lessons import ObservedTensor
from leaflint.project.project import Project
from leaflint.source.errors import SourceError
from leaflint.source.file import SourceFile
from leaflint.source.span import Span


@dataclass(frozen=True, slots=True)
class Observation:
    span: Span
    name: str
    text: str


def observation_at(file: SourceFile, project: Project, line: int, column: int) -> Observation | None:
    known = project.lessons.files.get(file.path)
    if known is None:
        return None
    places = addresses.of_expressions(file.tree)
    on_line = (node for node in places if node.lineno <= line <= (node.end_lineno or 0))
    pointed_at = [node for node in on_line if covers(_focus(file, node), line, column)]
    for node in sorted(pointed_at, key=lambda node: (node.end_lineno, node.end_col_offset, -node.col_offset)):
        if tensor := known.tensors.get(places[node]):
            when = "observed in a run" if _is_as_audited(project) else "observed before the code was last changed"
            span = _focus(file, node) if isinstance(node, ast.arg) else file.span(node)
            return Observation(span, brief(file.text_at(span)), f"{when}: {_in_words(tensor)}")
    return None


def _focus(file: SourceFile, node: ast.expr | ast.arg) -> Span:
    span = focus_of(file, node) if isinstance(node, ast.Call) else file.span(node)
    if isinstance(node, ast.arg):
        return replace(span, end_line=span.line, end_column=span.column + len(node.arg))
    return span


def _is_as_audited(project: Project) -> bool:
    try:
        return all(
            addresses.digest_of(project.load(path).tree) == own.tree for path, own in project.lessons.files.items()
        )
    except SourceError:
        return False


def _in_words(tensor: ObservedTensor) -> str:
    words = [f"shape `{list(tensor.shape)}`", f"`{brief(tensor.dtype)}`", f"on `{brief(tensor.device)}`"]
    if tensor.gradient_norm is not None:
        words.append(f"gradient norm {tensor.gradient_norm:.3g}")
    elif not tensor.requires_grad:
        words.append("no gradient")
    return ", ".join(words)
