"""What an op saves under each setting of the flags and words that decide it, such as `mode` for `pad`.

An entry holds what is true of all its samples, so one sample with another setting would hide what the rest save.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from leaflint.model.ops.optable import Case, Op, Option
from scripts.op_probe.gradients import Trial, common_gradient
from scripts.op_probe.sample import Sample
from scripts.op_probe.signatures import Signature
from scripts.op_probe.variations import WORDS, given

Observe = Callable[[Sequence[Sample]], list[Trial]]
Saves = dict[str, tuple[str, ...]]


def disagree(trials: Sequence[Trial]) -> bool:
    """Whether an operand's gradient needs something in one trial that it does not in another."""
    walks = [(trial.operand, trial.backward) for trial in trials if trial.backward is not None]
    saved = {(operand, name) for operand, walk in walks for name in walk.saved}
    return any((operand, name) in saved for operand, walk in walks for name in walk.unsaved)


def with_cases(op: Op, signature: Signature, samples: Sequence[Sample], observe: Observe) -> Op:
    def saves(some: Sequence[Sample], options: Mapping[str, Option]) -> Saves:
        trials = observe([_set(signature, sample, options) for sample in some])
        gradients = {name: common_gradient([t for t in trials if t.operand == name]) for name in op.gradients}
        return {name: gradient.saves for name, gradient in gradients.items() if gradient is not None}

    def decides(name: str) -> bool:
        outcomes = ([saves([sample], {name: value}) for value in values[name]] for sample in samples)
        return any(len({repr(each) for each in found if each}) > 1 for found in outcomes)

    values = {name: _values(default) for name, default in signature.defaults.items()}
    deciding = [name for name in values if decides(name)]
    cases = []
    for setting in product(*(values[name] for name in deciding)) if deciding else ():
        found = saves(samples, dict(zip(deciding, setting, strict=True)))
        if more := {name: saved for name, saved in found.items() if set(saved) > set(op.gradients[name].saves)}:
            cases.append(Case(setting, more))
    return replace(op, options={name: signature.defaults[name] for name in deciding if cases}, cases=tuple(cases))


def _values(default: Option) -> list[Option]:
    return [False, True] if isinstance(default, bool) else [*dict.fromkeys([default, *WORDS])]


def _set(signature: Signature, sample: Sample, options: Mapping[str, Any]) -> Sample:
    if sample.layer is not None:
        layer = type(sample.layer)(**{**sample.settings, **options})
        return replace(sample, layer=layer.requires_grad_(False).train(sample.layer.training))
    for name, value in options.items():
        sample = given(signature, sample, name, value)
    return sample
