"""The short table by module with which a run ends."""

from __future__ import annotations

import math
from typing import Any

from .wording import listed, printable

Module = dict[str, Any]

_MOST_ROWS = 12
_MOST_NAMES, _WIDEST_NAME = 6, 44
HEADINGS = ("module", "parameters", "trainable", "changed", "rate", "gradient", "update")


def lines(modules: list[Module]) -> list[str]:
    if not modules:
        return []
    groups = grouped(modules, _MOST_ROWS)
    rows = [HEADINGS, *((_shortened(printable(name)), *cells(members)) for name, members in groups.items())]
    widths = [max(map(len, column)) for column in zip(*rows)]
    text = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return text + unchanged(modules)


def unchanged(modules: list[Module]) -> list[str]:
    idle = [module for module in modules if module["changed"] < module["trainable"]]
    frozen = [module for module in modules if not module["trainable"] and not module["changed"]]
    kinds = (("did not change", idle), ("frozen", frozen))
    return [f"{title}: {listed(wholes(members, modules))}" for title, members in kinds if members]


def _shortened(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else f"...{name[3 - _WIDEST_NAME :]}"


def grouped(modules: list[Module], most: int) -> dict[str, list[Module]]:
    """As many groups as fit: first repeated blocks are joined, as `blocks.*.mlp`, and then their parts."""
    groups = {module["name"]: [module] for module in modules}
    depth = max(name.count(".") for name in groups) + 1
    while len(groups) > most and depth:
        groups = {}
        for module in modules:
            groups.setdefault(_starred(".".join(module["name"].split(".")[:depth])), []).append(module)
        depth -= 1
    if len(groups) > most:
        rest = [module for name in list(groups)[most - 1 :] for module in groups.pop(name)]
        groups[f"({len(rest):,} others)"] = rest
    return groups


def cells(members: list[Module]) -> tuple[str, ...]:
    """The numbers are those of the last step in which each module had any."""
    counts = (f"{sum(module[key] for module in members):,}" for key in ("parameters", "trainable", "changed"))
    rates = sorted({module["learning_rate"] for module in members} - {None})
    gradients = [norm for module in members if (norm := last(module["gradient_norm"])) is not None]
    moved = [(ratio, one["weight_norm"]) for one in members if (ratio := last(one["update_ratio"])) is not None]
    weight = math.hypot(*(norm for _, norm in moved))
    return (
        *counts,
        " to ".join(dict.fromkeys(map(number, rates[:1] + rates[-1:]))) or "-",
        "not finite" if any(one["not_finite_steps"] for one in members) else number(_norm(gradients)),
        number(math.hypot(*(ratio * norm for ratio, norm in moved)) / weight if weight else None),
    )


def _norm(parts: list[float]) -> float | None:
    return math.hypot(*parts) if parts else None


def last(series: list[float | None]) -> float | None:
    return next((value for value in reversed(series) if value is not None), None)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")


def wholes(members: list[Module], modules: list[Module]) -> list[str]:
    """Names the members by the largest modules that hold no others."""
    chosen = {module["name"] for module in members}
    mixed = {prefix for one in modules if one["name"] not in chosen for prefix in _prefixes(one["name"])}
    largest = (next((one for one in _prefixes(m["name"]) if one not in mixed), m["name"]) for m in members)
    names = list(dict.fromkeys(largest))
    return names if len(names) <= _MOST_NAMES else list(dict.fromkeys(_joined(names, mixed)))


def _joined(names: list[str], mixed: set[str]) -> list[str]:
    """A part that is chosen in every block is named once."""
    others = set(map(_starred, mixed))
    return [name if _starred(name) in others else _starred(name) for name in names]


def _starred(name: str) -> str:
    return ".".join("*" if part.isdecimal() else part for part in name.split("."))


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]
