"""A loss is given another kind of score than it takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from leaflint.model.events import Event
from leaflint.model.graph.tensors import Node
from leaflint.model.ops.optable import Trait
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis
from leaflint.rules.evidence.losses import losses, nodes_behind, only_weighs
from leaflint.rules.policy import Cost

_PROBABILITIES: Final = dict.fromkeys(("softmax", "Softmax", "sigmoid", "Sigmoid"), "probabilities")
_SCORES: Final = _PROBABILITIES | dict.fromkeys(("linear", "Linear"), "raw scores")
_TAKE_LOGITS: Final = ("cross_entropy", "CrossEntropyLoss", "binary_cross_entropy_with_logits", "BCEWithLogitsLoss")
_TAKE_LOGARITHMS: Final = ("nll_loss", "NLLLoss", "kl_div", "KLDivLoss")


def check(trace: Trace) -> Iterator[Diagnosis]:
    for end, roots in losses(trace):
        for loss in nodes_behind(roots, only_weighs):
            if loss.op in _TAKE_LOGITS and (maker := _maker(loss)) and maker.op in _PROBABILITIES:
                yield _diagnosis(loss, maker, "logits", "give it the scores from before they are squashed", end)
            elif loss.op in _TAKE_LOGARITHMS and (maker := _maker(loss)) and maker.op in _SCORES and _is_reduced(loss):
                yield _diagnosis(loss, maker, "log-probabilities", "give it the `log_softmax` of the raw scores", end)


def _maker(loss: Node) -> Node | None:
    """The last op that did more to the loss's input than rearrange it."""
    node = next((edge.target for edge in loss.edges if edge.operand == "input"), None)
    while isinstance(node, Node) and node.entry and Trait.REARRANGES in node.entry.traits and len(node.edges) == 1:
        node = node.edges[0].target
    return node if isinstance(node, Node) else None


def _is_reduced(loss: Node) -> bool:
    """Otherwise `nll_loss` may only pick each label's score."""
    return loss.op not in ("nll_loss", "NLLLoss") or loss.arguments.get("reduction", "mean") in ("mean", "sum")


def _diagnosis(loss: Node, maker: Node, wanted: str, advice: str, end: Event) -> Diagnosis:
    given = _SCORES[maker.op]
    return Diagnosis(
        "loss-input",
        Cost.HARMS,
        f"`{loss.op}` takes {wanted}, and is given {given}",
        site=loss.site,
        label=f"takes them for {wanted}",
        event=end,
        outcome="trains on that loss",
        story=[(maker.site, f"`{maker.op}` gives {given} here")],
        advice=advice,
    )
