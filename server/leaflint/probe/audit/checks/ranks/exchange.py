"""Why a gradient was not averaged, as far as one process can tell by itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from ....explain import branches, flow, source
from ....explain.story import Story, Weight
from ....record import parallel
from ....record.journal import Operation, Trace, journal
from ....record.parallel import WrapperNote
from ....sites import Site, place_of, places_of
from ...findings import When, story
from ...parameters import ParameterNote, Pass
from ..base import Step

CODE = "ddp-misuse"
_DRIFTS = "so each rank trains its own copy of {}"


class Update(NamedTuple):
    """What a story needs of a step. Unlike the step, it keeps no tensor alive."""

    site: Site
    optimizer_at: Site
    backward_at: Site
    is_by_torch: bool

    @classmethod
    def of(cls, step: Step) -> Update:
        last = journal.last_backward  # Gradients can also be handed over from `autograd.grad`.
        backward_at = step.passes[-1].site if step.passes else last.operation.site if last else ()
        return cls(step.site, step.optimizer.site, backward_at, step.is_by_torch)


class Lapse(NamedTuple):
    """One reason for which ranks drift apart."""

    key: object
    tell: Callable[[Update], Story]
    when: When = When.AUDITED
    needs_proof: bool = False
    """Whether it is a fault only if another rank is seen to differ."""


def current_wrappers() -> list[WrapperNote]:
    """The latest first. One that was used and then deleted has done its job."""
    return [one for one in reversed(parallel.wrappers) if one.wrapper() is not None or not one.called_at]


def lapses_in(done: Pass, is_whole: bool) -> dict[ParameterNote, Lapse | None]:
    """For each parameter of a DDP that a backward has filled. None means that its gradient was averaged."""
    found: dict[ParameterNote, Lapse | None] = {}
    for wrapper in current_wrappers():
        filled = [one for one in done.filled if one.trace in wrapper.averaged and one not in found]
        if filled:
            found.update(dict.fromkeys(filled, None if wrapper.will_average or not is_whole else _lapse(wrapper, done)))
            wrapper.will_average = False
    return found


def _lapse(wrapper: WrapperNote, done: Pass) -> Lapse:
    if wrapper.was_paused:
        return Lapse(("paused", wrapper.site), partial(_paused, wrapper, done))
    uses = [one for one in flow.in_graph(done.roots) if any(use.trace in wrapper.averaged for use in one.inputs)]
    first = min(uses, key=lambda one: one.serial, default=None)
    if first is None or (wrapper.called_at and wrapper.called_at[0] in first.site):
        return Lapse(("again", done.site), partial(_again, wrapper, done), needs_proof=True)
    # Beside a forward through the wrapper, it may be a penalty on the weights, which is the same on every rank.
    return Lapse(("bypass", wrapper.site), partial(_bypassed, wrapper, first), When.SOON, bool(wrapper.called_at))


def _bypassed(wrapper: WrapperNote, use: Operation, update: Update) -> Story:
    call = _call_of_model(use.site, wrapper)
    made = story(CODE, f"the forward pass bypasses the DDP wrapper, {_DRIFTS}", call)
    made.add_site(wrapper.site, "DDP wraps the model here", Weight.DETAIL)
    for place in [one for spot in call[:1] for one in branches.callee_bindings(place_of(spot))][-1:]:
        if place not in places_of(wrapper.site):
            made.add(place, "what is called is assigned here", Weight.CONTEXT)
    made.add_site(call, "this runs the model inside the wrapper, so backward averages no gradient")
    made.add_site(update.site, "each rank steps with its own gradient here", Weight.DETAIL)
    made.advice = "Call the wrapper itself in training, and move other methods that train into `forward`."
    return made


def _call_of_model(site: Site, wrapper: WrapperNote) -> Site:
    """A site without its innermost frames, as far as they are methods of the model."""
    model = wrapper.module()
    kinds = {kind for module in (model.modules() if model else ()) for kind in type(module).__mro__}
    methods = {getattr(member, "__code__", None) for kind in kinds for member in vars(kind).values()}
    return next((site[depth:] for depth, (code, _) in enumerate(site) if code not in methods), site)


def _paused(wrapper: WrapperNote, done: Pass, update: Update) -> Story:
    made = story(CODE, f"the exchange of gradients is off for the last backward before the step, {_DRIFTS}")
    made.add_site(wrapper.paused_at, "`no_sync()` turns it off here")
    for path in dict.fromkeys(place_of(spot).path for spot in (*wrapper.called_at, *wrapper.site)):
        for place in source.attribute_bindings("require_backward_grad_sync", path)[:2]:
            made.add(place, "it is switched here")
    made.blame = made.blamed()
    made.add_site(wrapper.called_at, "DDP decides in this forward that backward will average nothing")
    made.add_site(done.site, "backward runs here", Weight.DETAIL)
    made.add_site(update.site, "each rank steps with its own gradient here", Weight.DETAIL)
    made.advice = "Run the forward and the backward of the last micro-batch with the exchange on."
    return made


def _again(wrapper: WrapperNote, done: Pass, update: Update) -> Story:
    made = story(CODE, f"DDP averages only the first backward after a forward, {_DRIFTS}", done.site)
    made.add_site(wrapper.called_at, "the wrapper's last forward runs here")
    made.add_site(done.site, "this later backward adds a gradient that is not averaged")
    made.add_site(update.site, "each rank steps with its own sum here", Weight.DETAIL)
    made.advice = "Add the losses and call `backward()` once, or run the wrapper again for each."
    return made


def left_out(wrapper: WrapperNote, trace: Trace, tensor: Tensor, step: Step) -> Lapse:
    """For a parameter that trains beside a wrapper, which knows nothing of it."""
    made_at = step.models.made_at(tensor)
    is_inside = wrapper.module() in step.models.around(tensor)
    unfrozen = trace.flagged.operation if is_inside and trace.flagged and trace.made.serial < wrapper.serial else None
    site = unfrozen.site if unfrozen else made_at

    def tell(update: Update) -> Story:
        name = "FSDP" if wrapper.is_sharded else "DDP"
        how = "is outside" if not is_inside else "was frozen when the model went into" if unfrozen else "came after"
        made = story(CODE, f"{{}} {how} the {name} wrapper, so each rank trains its own copy", site or wrapper.site)
        made.add_site(site[:2], "it is unfrozen here" if unfrozen else "it is made here")
        made.add_site(wrapper.site, f"{name} averages only what this model holds and trains when it is wrapped")
        made.add_site(update.optimizer_at, "the optimizer is made here", Weight.DETAIL)
        made.add_site(update.site, "each rank steps with its own gradient here", Weight.DETAIL)
        made.advice = "Wrap it together with the model, after the last change to what trains."
        return made

    return Lapse(("left out", site[:1] if unfrozen else wrapper.site), tell, needs_proof=not is_inside)


def shards_paused(paused_at: Site, backward_at: Site, update: Update) -> Story:
    made = story(CODE, "the exchange of gradients is off at the last backward, so the step of {} misses it", paused_at)
    made.add_site(paused_at, "it is turned off here")
    made.add_site(backward_at, "this backward keeps its gradients back from the shards")
    made.add_site(update.site, "the optimizer steps without them here", Weight.DETAIL)
    made.advice = "Turn the exchange on again before the backward of the last micro-batch."
    return made
