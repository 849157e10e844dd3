"""Explains what it can from the protocol's messages alone, for a program that was started without the probe."""

from __future__ import annotations

import re
from typing import Any

from leaflint.debug.wire import Message
from leaflint.probe.explain.messages import rule_for
from leaflint.probe.explain.pages import wording
from leaflint.probe.wording import printable

_WARNING = re.compile(r"(.+):(\d+): UserWarning: ")
_DEBUGGER_FILE = re.compile(r"^<string>$|^<stdin>$|pydevd")
_LONGEST_LINE = 4096
_HARMLESS = "the debugger read `.grad` of a non-leaf tensor, not your program. This is harmless."
_RETAIN = "stays None unless you call retain_grad() before backward"


class AttachedSession:
    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}
        self._gradients: dict[int, str] = {}
        self._told: set[str] = set()

    def saw_request(self, request: Message) -> None:
        expression = str(_field(request, "arguments", "expression") or "").strip()
        if request.get("command") == "evaluate" and expression.endswith(".grad") and type(request.get("seq")) is int:
            self._gradients[request["seq"]] = expression

    def explanations(self, message: Message) -> list[str]:
        """What there is to say, and has not been said, after a message from the adapter."""
        kind = message.get("event") or message.get("command")
        if kind == "output":
            found = self._from_output(str(_field(message, "body", "category")), str(_field(message, "body", "output")))
        elif kind in ("stopped", "exceptionInfo"):
            found = [_from_error(f"{_field(message, 'body', 'text')} {_field(message, 'body', 'description')}")]
        elif kind == "variables":
            found = [_from_rows(_field(message, "body", "variables"))]
        elif kind == "evaluate":
            found = [self._from_watch(message)]
        else:
            found = []
        texts = ["".join(printable(line) + "\n" for line in lines) for lines in found if lines]
        new = [text for text in dict.fromkeys(texts) if text not in self._told]
        self._told.update(new)
        return new

    def _from_output(self, category: str, piece: str) -> list[list[str]]:
        """Output comes in arbitrary pieces, so only whole lines are read."""
        *lines, rest = (self._unfinished.get(category, "") + piece).split("\n")
        self._unfinished[category] = rest[:_LONGEST_LINE]
        return [_from_line(line[:_LONGEST_LINE]) for line in lines]

    def _from_watch(self, response: Message) -> list[str]:
        number = response.get("request_seq")
        expression = self._gradients.pop(number, None) if isinstance(number, int) else None
        if expression is None or _field(response, "body", "result") != "None":
            return []
        return [
            f"leaflint: `{expression}` is None. The debugger read it, not your program, which is harmless.",
            f"  If `{expression.removesuffix('.grad')}.is_leaf` is False, it {_RETAIN}.",
            "  A leaf's is None until a backward reaches it, and again after zero_grad().",
        ]


def _from_line(line: str) -> list[str]:
    warning = _WARNING.match(line) if rule_for(line) == "nonleaf-grad" else None
    if warning is None:
        return _from_error(line) if re.match(r"[\w.]+Error: ", line) else []
    if _DEBUGGER_FILE.search(warning[1]):
        return [f"leaflint: {_HARMLESS}", f"  Its `.grad` {_RETAIN}."]
    return [
        "leaflint: nonleaf-grad: the program reads `.grad` of a tensor that is not a leaf, so it is None",
        f"  {warning[1]}:{warning[2]}: `.grad` is read here",
        f"  = fix: {wording('nonleaf-grad').advice}",
    ]


def _from_error(text: str) -> list[str]:
    code = rule_for(text)
    if code is None:
        return []
    page = wording(code)
    return [
        f"leaflint: {code}: {page.summary}",
        f"  = fix: {page.advice}",
        "  = note: launch the program instead of attaching to it to see the lines that led here",
        f"  = more: leaflint explain {code}",
    ]


def _from_rows(rows: Any) -> list[str]:
    values = (
        {row.get("name"): row.get("value") for row in rows if isinstance(row, dict)} if isinstance(rows, list) else {}
    )
    if values.get("is_leaf") != "False" or values.get("grad") != "None" or values.get("retains_grad") == "True":
        return []
    node = re.match(r"<(\w+?)(Backward\d*)? ", str(values.get("grad_fn")))
    made = f", made by {node[1]}" if node else ""
    return [f"leaflint: that tensor is a non-leaf{made}; .grad {_RETAIN}."]


def _field(message: Message, part: str, name: str) -> Any:
    inner = message.get(part)
    return inner.get(name) if isinstance(inner, dict) else None
