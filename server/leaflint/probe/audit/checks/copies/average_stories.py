"""The wording of what the audit finds in an average of the weights."""

from __future__ import annotations

from ....explain import branches
from ....explain.story import Story, Weight
from ....record.journal import Operation, Use
from ....sites import Place, Site
from ...findings import story
from .aliases import SCALED, SHARING
from .search import Copy, Followed


def unchanged(followed: Followed, why: str, update: Place | None) -> Story:
    made = story("stale-copy", f"the average of the weights never changes: {why}", followed.copy.site)
    made.add_site(followed.copy.site, "it is made here")
    for branch in branches.ways_past(update)[-1:] if update else ():
        made.add(branch, "this decides whether it is updated", Weight.DETAIL)
    made.add(update, "this is to update it")
    made.add_site(followed.stepped_at, f"the model takes {followed.optimizer.steps} steps here")
    made.advice = "Update the average after each step of the optimizer."
    return made


def same_weights(blend: Operation) -> Story:
    made = story("stale-copy", "the average shares its memory with the model, so it averages nothing", blend.site)
    for operation in sorted((use.trace.made for use in _aliases(blend)), key=lambda one: one.serial)[:1]:
        made.add_site(operation.site, "this makes no copy")
    made.add_site(blend.site, "this blends a parameter with itself")
    made.advice = "Start the average from `copy.deepcopy(model)`, or from a `clone()` of each parameter."
    return made


def _aliases(blend: Operation) -> list[Use]:
    uses = list(blend.inputs)
    for use in uses:
        uses += use.trace.made.inputs if use.trace.made.name in SCALED else ()
    return [use for use in uses if use.trace.made.name in SHARING]


def stale_statistics(followed: Followed, use: Operation) -> Story:
    headline = "the average has the model's parameters, but the batch statistics from before training"
    made = story("stale-copy", headline, followed.blended_at or followed.copy.site)
    made.add_site(followed.copy.site, "it is made here")
    made.add_site(followed.blended_at, "this updates only its parameters")
    made.add_site(use.site, "it is evaluated here")
    made.advice = "Copy `buffers()` with each update, or call `torch.optim.swa_utils.update_bn` before evaluating."
    return made


def left_behind(copy: Copy, load: Site) -> Story:
    made = story("lost-state", "the average begins from the weights that the model had before it was loaded", copy.site)
    made.add_site(copy.site, "it is copied from the model here")
    made.add_site(load, "only the model is loaded here")
    made.advice = "Load the average too, or make it after the model is loaded."
    return made


def restarted(copy: Copy, load: Site) -> Story:
    made = story("lost-state", "training is resumed, but the average of the weights begins again", copy.site)
    made.add_site(load, "the optimizer gets its state back here")
    made.add_site(copy.site, "the average is a fresh copy of the model")
    made.advice = "Save the average in the checkpoint, and load it with the rest."
    return made
