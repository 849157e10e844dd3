"""What kept a run from following a call or knowing a value, in words, with what would help."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.explore.sites import Reason
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Library, Symbol
from leaflint.model.graph.tensors import Node

_LONGEST_NAME: Final = 40


def unknown_call(node: Node) -> Reason:
    call, callee = node.site.node, node.callee
    if not isinstance(call, ast.Call):
        return unknown_value(node.site)
    name = _quoted(node.site, call.func)
    if not isinstance(callee, Symbol) or callee.site.node is call:
        return Reason(node.site.span, f"the code of {name} is not followed")
    if isinstance(callee, Parameter):
        message = f"the class of {name} is not known: no caller is in sight, and no annotation names it"
        return Reason(callee.site.span, message, f"annotate `{callee.name}` with its class, as in `{callee.name}: Net`")
    maker = callee.sources[0] if callee.how == "call" and callee.sources else None
    origin = (
        f"it comes from `{maker.name}`" if isinstance(maker, Library) else "it comes from a value that is not known"
    )
    advice = "" if isinstance(maker, Library) else "if its class is the project's own, call that by name"
    return Reason(callee.site.span, f"the class of {name} is not known: {origin}", advice)


def unknown_value(site: Site) -> Reason:
    if isinstance(site.node, ast.arg):
        return Reason(site.span, f"no caller is in sight that gives `{site.node.arg}`")
    return Reason(site.span, f"it is not known how {_quoted(site, site.node)} is computed")


def _quoted(site: Site, node: ast.AST) -> str:
    text = node.arg if isinstance(node, ast.arg) else site.file.segment(node)
    return f"`{text}`" if len(text) <= _LONGEST_NAME and text.isprintable() and "`" not in text else "this value"
