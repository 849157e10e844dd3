"""The page's pictures. They have one width for any number of modules, and take their colours from the style sheet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from leaflint.cli.page.markup import Markup, tag
from leaflint.probe.table import Module, last, number, wholes
from leaflint.probe.wording import listed

_WIDTH, _LEFT, _RIGHT, _TOP, _PLOT = 960, 64, 12, 10, 170
_INNER = _WIDTH - _LEFT - _RIGHT
_MOST_LINES, _MOST_ROWS, _MOST_DOTS, _MOST_LABELS, _MOST_RATES = 5, 24, 80, 28, 6
_SHADES, _LONGEST_LABEL = 8, 26


class _LogScale:
    def __init__(self, values: Sequence[float]) -> None:
        self.low = math.floor(math.log10(min(values, default=1)))
        self.high = max(self.low + 1, math.ceil(math.log10(max(values, default=1))))

    def share(self, value: float) -> float:
        return (math.log10(value) - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self.low, self.high + 1, math.ceil((self.high - self.low) / 6))
        return [((power - self.low) / (self.high - self.low), number(10.0**power)) for power in powers]


def through_layers(modules: list[Module], steps: list[int], field: str, *, has_map: bool) -> Markup:
    """A line for each of a few steps across the modules and, under it, a map of all the steps."""
    scale = _LogScale([value for module in modules for value in module[field] if value])
    column, lines = _INNER / len(modules), _spread(len(steps), _MOST_LINES)
    parts, keys = list(_grid(scale.ticks())), []
    for order, index in enumerate(lines):
        style = f"age{len(lines) - 1 - order}"
        values = [(place, module[field][index]) for place, module in enumerate(modules) if module["trainable"]]
        for flows, run in itertools.groupby(values, lambda pair: bool(pair[1])):
            if flows:
                points = [(_LEFT + (place + 0.5) * column, _y(scale.share(value))) for place, value in run]
                parts += _line(points, style, len(values))
        keys.append(_key(style, f"step {steps[index]}"))
    bottom = _TOP + _PLOT
    rows = _spread(len(steps), _MOST_ROWS) if has_map else []
    height = max(6, min(18, 120 // max(len(rows), 1)))
    for row, index in enumerate(rows):
        top = bottom + 14 + row * height
        parts += _map_row([_shade(one, one[field][index], steps[index], scale) for one in modules], top, height)
        if row % math.ceil(16 / height) == 0:
            parts.append(tag("text", f"step {steps[index]}", x=_LEFT - 6, y=top + height / 2 + 4, class_="end"))
    if rows:
        bottom += 14 + len(rows) * height
        keys += [_key("shade0", "small"), _key(f"shade{_SHADES - 1}", "large"), _key("frozen", "frozen")]
        keys += [_key("none", "no gradient, or zero"), _key("broken", "not finite")]
    labels = list(_labels(modules))
    for place, label in labels:
        x = _LEFT + (place + 0.5) * column
        parts.append(tag("path", d=f"M{x:.1f} {bottom}v5", class_="tick"))
        parts.append(tag("text", label, transform=f"translate({x + 3:.1f} {bottom + 14})rotate(-38)", class_="end"))
    for place, module in enumerate(modules):
        tip = tag("title", f"{module['name']}: {number(last(module[field]))}")
        box = {"x": f"{_LEFT + place * column:.2f}", "width": f"{column:.2f}", "y": _TOP, "height": bottom - _TOP}
        parts.append(tag("rect", tip, class_="hover", **box))
    return _figure(parts, bottom + 24 + 4 * max(len(label) for _, label in labels), keys)


def rates(modules: list[Module], steps: list[int]) -> Markup | None:
    groups: dict[tuple[float | None, ...], list[Module]] = {}
    trained = [module for module in modules if module["learning_rate"] is not None]
    for module in trained:
        groups.setdefault(tuple(module["learning_rates"]), []).append(module)
    if not groups:
        return None
    shown = sorted(groups, key=lambda series: -len(groups[series]))[:_MOST_RATES]
    highest = max(abs(rate or 0) for series in shown for rate in series) or 1
    parts, keys = list(_grid([(share, number(share * highest)) for share in (0, 0.25, 0.5, 0.75, 1)])), []
    places = [_LEFT + (index + 0.5) * _INNER / len(steps) for index in range(len(steps))]
    for order, series in enumerate(shown):
        points = [(x, _y(max(rate, 0) / highest)) for x, rate in zip(places, series, strict=True) if rate is not None]
        parts += _line(points, f"hue{order}", len(points))
        names = "all that train" if len(groups) == 1 else listed(wholes(groups[series], trained))
        keys.append(_key(f"hue{order}", f"{number(last(list(series)))}: {names}"))
    for index in range(0, len(steps), math.ceil(len(steps) / 12)):
        parts.append(tag("text", f"step {steps[index]}", x=f"{places[index]:.1f}", y=_y(0) + 18, class_="middle"))
    if len(groups) > len(shown):
        keys.append(tag("li", f"and {len(groups) - len(shown):,} more, in the table"))
    return _figure(parts, _TOP + _PLOT + 26, keys)


def _spread(count: int, most: int) -> list[int]:
    """Evenly spaced indexes, with the first and the last."""
    return list(range(count)) if count <= most else [round(one * (count - 1) / (most - 1)) for one in range(most)]


def _y(share: float) -> float:
    return round(_TOP + _PLOT * (1 - share), 1)


def _grid(ticks: list[tuple[float, str]]) -> Iterator[Markup]:
    for share, label in ticks:
        yield tag("path", d=f"M{_LEFT} {_y(share)}h{_INNER}", class_="grid")
        yield tag("text", label, x=_LEFT - 6, y=_y(share) + 4, class_="end")


def _line(points: list[tuple[float, float]], style: str, crowd: int) -> list[Markup]:
    """Through many points a line would be a smear, so they are only dots."""
    dots = "".join(f"M{x:.1f} {y}h0" for x, y in points)
    if crowd > _MOST_DOTS * 2:
        return [tag("path", d=dots, class_=f"dots fine {style}")]
    line = tag("polyline", points=" ".join(f"{x:.1f},{y}" for x, y in points), class_=f"line {style}")
    return [line, tag("path", d=dots, class_=f"dots {style}")] if crowd <= _MOST_DOTS else [line]


def _shade(module: Module, value: float | None, step: int, scale: _LogScale) -> str:
    if step in module["not_finite_steps"]:
        return "broken"
    if not value:
        return "none" if module["trainable"] else "frozen"
    return f"shade{min(_SHADES - 1, int(scale.share(value) * _SHADES))}"


def _map_row(shades: list[str], top: int, height: int) -> list[Markup]:
    column, start = _INNER / len(shades), 0
    paths: dict[str, str] = {}
    for shade, run in itertools.groupby(shades):
        count = len(list(run))
        width = f"{count * column:.2f}"
        paths[shade] = paths.get(shade, "") + f"M{_LEFT + start * column:.2f} {top}h{width}v{height - 1}h-{width}z"
        start += count
    # A fault has an outline, which keeps it in sight when a module is less than a pixel wide.
    faults_last = sorted(paths, key=lambda shade: shade in ("none", "broken"))
    return [tag("path", d=paths[shade], class_=f"cell {shade}") for shade in faults_last]


def _labels(modules: list[Module]) -> Iterator[tuple[int, str]]:
    """The first module of each block, as far as there is room."""
    names = [module["name"] if len(modules) <= _MOST_LABELS else block_of(module) for module in modules]
    while all("." in name for name in names) and len({name.partition(".")[0] for name in names}) == 1:
        names = [name.partition(".")[2] for name in names]
    free = 0.0
    for place, name in enumerate(names):
        if place >= free and (place == 0 or names[place - 1] != name):
            free = place + len(names) / _MOST_LABELS
            yield place, name if len(name) <= _LONGEST_LABEL else "…" + name[1 - _LONGEST_LABEL :]


def block_of(module: Module) -> str:
    """The name up to its first number, as `layers.3`, or else its first two parts."""
    parts = module["name"].split(".")
    return ".".join(parts[: next((index + 1 for index, part in enumerate(parts) if part.isdecimal()), 2)])


def _key(style: str, label: str) -> Markup:
    return tag("li", tag("i", class_=style), label)


def _figure(parts: list[Markup], height: float, keys: list[Markup]) -> Markup:
    picture = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label="The table has these numbers")
    return tag("figure", picture, tag("ul", keys, class_="keys"))
