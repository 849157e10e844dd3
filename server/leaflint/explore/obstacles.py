"""What kept a run from following a call or knowing a value, in words, with what would help."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Final

from leaflint.explore.sites import Reason
from leaflint.interpreter.evaluation.annotations import Parameter
from leaflint.interpreter.state.frames import Site
from leaflint.interpreter.state.values import Class, Function, Instance, Library, Symbol
from leaflint.model.graph.tensors import Node

_LONGEST_NAME: Final = 40


def unknown_call(node: Node) -> Reason:
    call, callee = node.site.node, node.callee
    if not isinstance(call, ast.Call):
        return unknown_value(node.site)
    subject = call.func
    if isinstance(callee, Symbol) and callee.site.node is call:
        # It stands for the call itself. What is not known is the object whose method that is, if there is one.
        receiver = callee.sources[0] if callee.how == "method" and isinstance(subject, ast.Attribute) else None
        callee, subject = (receiver, subject.value) if isinstance(subject, ast.Attribute) else (None, subject)
    if not isinstance(callee, Symbol):
        return Reason(node.site.span, f"the code of {_quoted(node.site, call.func)} is not followed")
    why = _origin(callee)
    return replace(why, message=f"the class of {_quoted(node.site, subject)} is not known: {why.message}")


def unknown_value(site: Site) -> Reason:
    if isinstance(site.node, ast.arg):
        message = f"`{site.node.arg}` is a parameter, and no call that was followed gives it a value"
        return Reason(site.span, message, awaits_caller=True)
    return Reason(site.span, f"it is not known how {_quoted(site, site.node)} is computed")


def _origin(symbol: Symbol, *, is_part: bool = False) -> Reason:
    """Where an unknown object, or the one that it is a part of, entered the run."""
    *parts, root = symbol.lineage()
    if isinstance(root, Parameter):
        return _of_parameter(root, is_whole=not (parts or is_part))
    site, it = root.site, "what holds it" if parts else "it"
    source, text = root.sources[0] if root.sources else None, _quoted(root.site, root.site.node, "this expression")
    if root.how == "method" and isinstance(source, Symbol) and not source.sort:
        return _origin(source, is_part=True)
    if root.how == "input" and isinstance(site.node, ast.Name):
        message = f"it comes from the global `{root.name}`, and no path that sets that was followed to here"
        return Reason(site.span, message, awaits_caller=True)
    if root.how == "attribute" and isinstance(source, Instance):
        return Reason(site.span, f"no code that was followed sets `{root.name}` in a `{source.cls.name}`")
    if root.how == "call" and isinstance(source, Library):
        return Reason(site.span, f"{it} comes from `{source.name}`")
    if root.how == "call" and isinstance(source, Function | Class):
        return Reason(site.span, f"{it} comes from `{source.name}`, which was not followed to its end")
    if root.how in ("call", "method") and isinstance(site.node, ast.Call):
        maker = _quoted(site, site.node.func, "something")
        return Reason(site.span, f"{it} comes from a call of {maker}, whose code only a run can find")
    if isinstance(site.node, ast.Call | ast.Subscript):
        return Reason(site.span, f"only a run shows what {text} picks")
    if isinstance(site.node, ast.FunctionDef):
        message = f"`{site.node.name}` was run by itself, and other code sets {f'`{root.name}`' if root.name else 'it'}"
        return Reason(site.span, message, awaits_caller=True)
    return Reason(site.span, "it is set by code that was not followed")


def _of_parameter(parameter: Parameter, *, is_whole: bool) -> Reason:
    name, site = parameter.name, parameter.site
    message = f"it {'is' if is_whole else f'comes from `{name}`,'} a parameter of `{parameter.function.name}`"
    advice = ""
    if parameter.annotation is not None and parameter.setting is None:
        annotation = _quoted(site, parameter.annotation, "there")
        message += f", and its annotation {annotation} is not seen to be one of the project's modules"
    else:
        message += ", and no call that was followed gives it"
    # An annotation counts only where there is no default, and only if it names a module.
    if is_whole and parameter.setting is None and parameter.annotation is None:
        advice = f"annotate `{name}` with its class, if that is one of the project's modules"
    return Reason(site.span, message, advice, awaits_caller=True)


def _quoted(site: Site, node: ast.AST, fallback: str = "this value") -> str:
    text = node.arg if isinstance(node, ast.arg) else site.file.segment(node)
    return f"`{text}`" if len(text) <= _LONGEST_NAME and text.isprintable() and "`" not in text else fallback
