"""What becomes of each forward pass: it is differentiated, scored, or only looked at."""

from __future__ import annotations

import ast
from bisect import bisect_right
from functools import cached_property

from leaflint.interpreter.state.frames import Loop, Site
from leaflint.interpreter.state.values import Instance, Symbol, Value
from leaflint.model.events import Backward, ModeSwitch, ReadOut
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.nn import modules
from leaflint.model.nn.training_modes import Forward
from leaflint.model.trace import Trace
from leaflint.model.unknown.notes import notes_of
from leaflint.rules.diagnosis import quoted


class Passes:
    """Each answer takes a walk through every graph, so it is worked out only when it is asked for."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.all = trace.of(Forward)
        self._starts = [forward.site.time for forward in self.all]

    def around(self, site: Site) -> Forward | None:
        """The pass that a site is a part of."""
        index = bisect_right(self._starts, site.time)
        forward = self.all[index - 1] if index else None
        return forward if forward and (site.time <= forward.ended or site.node is forward.site.node) else None

    @cached_property
    def differentiated(self) -> dict[Forward, Backward]:
        """With the last `backward` through it, or else an `autograd.grad`."""
        found = {}
        for backward in sorted(self._trace.of(Backward), key=lambda each: each.accumulates):
            for node in upstream(backward.edges):
                if isinstance(node, Node) and (forward := self.around(node.site)) is not None:
                    found[forward] = backward
        return found

    def training_of(self, forward: Forward) -> Backward | None:
        backward = self.differentiated.get(forward)
        return backward if backward is not None and backward.accumulates and not _is_for_an_input(backward) else None

    @cached_property
    def feeding_a_loss(self) -> set[Forward | None]:
        """Passes whose results reach a loss with no graph, as targets do."""
        cuts = (cut for backward in self._trace.of(Backward) for root in backward.cuts for cut in root.history())
        return {self.around(cut.site) for cut in cuts}

    @cached_property
    def read_out(self) -> dict[Forward | None, ReadOut]:
        """Passes with no graph, from whose results a number or an array is taken."""
        reads = reversed(self._trace.of(ReadOut))
        return {self.around(cut.site): read for read in reads if read.tensor.cut for cut in read.tensor.cut.history()}

    def is_stepped(self, forward: Forward) -> bool:
        """Whether a known optimizer applies what this pass gives to its module's own parameters."""
        backward, own = self.training_of(forward), set(weights_of(forward))
        return backward is not None and any(c.stepped_by and c.leaf in own for c in backward.contributions)


def _is_for_an_input(backward: Backward) -> bool:
    """As in an attack or a saliency map."""
    inputs = [c for c in backward.contributions if c.leaf.has_own_flag and not c.leaf.is_parameter and not c.presumed]
    return any(c.used for c in inputs) and not any(c.stepped_by for c in backward.contributions if c not in inputs)


def weights_of(forward: Forward) -> list[Tensor]:
    module = forward.module
    parts: list[Value] = [module] if isinstance(module, Symbol) else [part for _, part in modules.descendants(module)]
    parts += [state.foreign_parts for part in parts if (state := modules.state_of(part))]
    unknown = (notes_of(part).weights for part in parts if isinstance(part, Symbol))
    return [*filter(None, unknown), *(() if isinstance(module, Symbol) else modules.tensors_below(module))]


def call_of(forward: Forward) -> Site:
    """Where the model is entered. Its layers are passes of their own if that is by a method, such as `encode`."""
    site = forward.site
    while (
        (caller := site.frame.caller) and caller.iteration is site.iteration and modules.state_of(site.frame.receiver)
    ):
        site = caller
    return site


def name_of_model(forward: Forward) -> str:
    """What the outermost code that holds the module calls it."""
    module, site = forward.module, forward.site
    while site.frame.receiver is module and site.frame.caller is not None:
        site = site.frame.caller
    unnamed = f"this `{module.cls.name}`" if isinstance(module, Instance) and module.cls.node else "the model"
    match site.node:
        case ast.Call(ast.Attribute(name, method)) if site is not forward.site or method == "forward":
            return quoted(site, name, unnamed)
        case ast.Call(name) if site is forward.site:
            return quoted(site, name, unnamed)
    return unnamed


def written_loops(site: Site) -> list[Loop]:
    """The loops of the program that a site runs in, innermost first. Repeated calls of an entry point are none."""
    return [turn.loop for turn in site.iterations() if not isinstance(turn.loop.node, ast.FunctionDef)]


def share_a_loop(first: Site, second: Site) -> bool:
    return first.loop_between(second) is not None or not set(written_loops(first)).isdisjoint(written_loops(second))


def origin_of(switch: ModeSwitch) -> Site:
    """The program's own call, where a module passes it on through a `train` of its own."""
    site = switch.site
    while (function := site.frame.function) and function.name == "train" and modules.state_of(site.frame.receiver):
        if site.frame.caller is None:
            break
        site = site.frame.caller
    return site
