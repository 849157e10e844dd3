"""Turns an op's samples into its table entry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor

from leaflint.model.ops.optable import SWITCHES, Op, Output, Variant
from scripts.op_probe.cases import disagree, with_cases
from scripts.op_probe.gradients import Trial, agreed, common_gradient, track
from scripts.op_probe.outputs import alias_rule, dtype_rule, shape_rule, widens
from scripts.op_probe.sample import Convert, Place, Run, Sample, attempt, copy, leaves, strided
from scripts.op_probe.signatures import Signature
from scripts.op_probe.traits import Graph, common_factors, common_traits, graph_of, lowest_copying_ranks
from scripts.op_probe.variations import variations

Function = Callable[..., Any]

_MOST_BACKWARD_SAMPLES = 10


@dataclass(frozen=True, slots=True)
class Evidence:
    """All that was seen of some samples. That of two groups adds up to that of both."""

    runs: list[Run]
    tried: list[Run]
    """Those on which backward was tried."""
    altered: list[Run]
    trials: list[list[Trial]]
    graphs: list[Graph]

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(
            self.runs + other.runs,
            self.tried + other.tried,
            self.altered + other.altered,
            self.trials + other.trials,
            self.graphs + other.graphs,
        )


def measure(
    name: str, function: Function, signature: Callable[[Sequence[Sample]], Signature], samples: Sequence[Sample]
) -> Op | None:
    """The op with its variants, or None if no sample runs. Variants that combine are nested in either order."""
    groups: dict[frozenset[Variant], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.variants].append(sample)
    taken = {str(variant) for key in groups for variant in key} | {"training", "train", *SWITCHES}
    found = {key: _with_options(name, function, signature(group), group, taken) for key, group in groups.items()}
    measured = {key: op for key, op in found.items() if op is not None}

    def nest(active: frozenset[Variant]) -> Op:
        further = sorted(min(key - active) for key in measured if key > active and len(key - active) == 1)
        if Variant.EVAL in further and measured[active | {Variant.EVAL}] == measured[active]:
            further.remove(Variant.EVAL)
        op = measured[active]
        return replace(op, variants={**{variant: nest(active | {variant}) for variant in further}, **op.variants})

    return nest(frozenset()) if frozenset() in measured else None


def _with_options(
    name: str, function: Function, signature: Signature, samples: Sequence[Sample], taken: set[str]
) -> Op | None:
    """Tries each optional argument. One that takes a fact away from the plain op leads to the `unusual` variant."""
    evidence = _observe(function, signature.parameters, samples)
    if (plain := _conclude(name, signature, evidence)) is None:
        return None
    harmless: dict[str, list[Any]] = defaultdict(list)
    harmful: dict[str, list[Evidence]] = defaultdict(list)
    for argument, value, changed in variations(signature, [run.sample for run in evidence.runs], taken):
        more = _observe(function, signature.parameters, changed)
        if more.runs and _says_no_less(_conclude(name, signature, evidence + more), plain):
            evidence += more
            harmless[argument] += [value] if isinstance(value, bool | float | str) else []
        elif more.runs:
            harmful[argument].append(more)
    options = replace(signature, defaults={key: value for key, value in signature.defaults.items() if key not in taken})
    unusual = _with_cases(name, function, options, sum(chain(*harmful.values()), evidence)) if harmful else None
    return replace(
        _with_cases(name, function, options, evidence) or plain,
        usual={argument: tuple(harmless[argument]) for argument in harmful},
        variants={} if unusual is None else {Variant.UNUSUAL: unusual},
    )


def _with_cases(name: str, function: Function, signature: Signature, evidence: Evidence) -> Op | None:
    def observe(samples: Sequence[Sample]) -> list[Trial]:
        runs = filter(None, (attempt(function, signature.parameters, sample) for sample in samples))
        return [trial for run in runs for trial in _trials(function, signature.parameters, run)]

    op = _conclude(name, signature, evidence)
    if op is None or not disagree(list(chain(*evidence.trials))):
        return op
    return with_cases(op, signature, [run.sample for run in evidence.tried], observe)


def _says_no_less(wider: Op | None, plain: Op) -> bool:
    if wider is None or (wider.outputs, wider.returns, wider.writes) != (plain.outputs, plain.returns, plain.writes):
        return False
    return (
        plain.traits <= wider.traits
        and set(plain.constants) <= set(wider.constants)
        and all(
            (now := wider.gradients.get(operand)) is not None
            and (now.frees, now.zero) == (was.frees, was.zero)
            and set(was.saves) <= set(now.saves)
            and set(was.factors) <= set(now.factors)
            for operand, was in plain.gradients.items()
        )
    )


def _observe(function: Function, parameters: tuple[str, ...], samples: Sequence[Sample]) -> Evidence:
    runs = [run for sample in samples if (run := attempt(function, parameters, sample))]
    chosen = _unlike_each_other(runs) if runs else []
    trials = [list(_trials(function, parameters, run)) for run in chosen]
    altered = [
        other
        for run in chosen
        for convert in _alterations(run)
        if (other := attempt(function, parameters, run.sample, convert))
    ]
    tracked = [{trial.operand for trial in group if trial.backward is not None} for group in trials]
    graphs = [graph_of(function, parameters, run, names) for run, names in zip(chosen, tracked, strict=True) if names]
    return Evidence(runs, chosen, altered, trials, [graph for graph in graphs if graph is not None])


def _conclude(name: str, signature: Signature, evidence: Evidence) -> Op | None:
    runs = evidence.runs
    returns = _returns(runs)
    if returns is None:
        return None
    by_operand: dict[str, list[Trial]] = defaultdict(list)
    for trial in chain(*evidence.trials):
        by_operand[trial.operand].append(trial)
    present = {operand for run in runs for operand, _ in run.operands}
    floating = {operand for run in runs for (operand, _), tensor in run.operands.items() if tensor.is_floating_point()}
    unreached = {operand for operand, group in by_operand.items() if not any(any(t.tracked_results) for t in group)}
    unwritten = {operand for run in runs for operand, _ in run.operands if operand not in run.written}
    positions = [slice(None)] if returns == "sequence" else [slice(at, at + 1) for at in range(len(runs[0].results))]
    gradients = {
        operand: replace(found, factors=common_factors(evidence.graphs, operand))
        for operand, group in sorted(by_operand.items())
        if (found := common_gradient(group))
    }
    constants = present - floating | unreached
    takes_tensors = {name for name in signature.parameters if "Tensor" in signature.types.get(name, "")} | present
    return Op(
        name,
        signature.parameters,
        gradients=gradients,
        constants=tuple(sorted(constants)),
        outputs=tuple(_output(position, runs, evidence.altered, evidence.trials) for position in positions),
        returns=returns,
        fields=_fields(runs[0].returned),
        writes=tuple(sorted(present - unwritten)),
        keyword_only=signature.keyword_only,
        unmeasured=tuple(sorted(takes_tensors - constants - gradients.keys() - {"out"})),
        copies=lowest_copying_ranks(evidence.graphs),
        traits=common_traits(runs, evidence.graphs, list(chain(*evidence.trials))),
    )


def _returns(runs: Sequence[Run]) -> Literal["tensor", "tuple", "sequence"] | None:
    single = agreed([isinstance(run.returned, Tensor) for run in runs])
    if single is None:
        return None
    if single:
        return "tensor"
    return "tuple" if len({len(run.results) for run in runs}) == 1 else "sequence"


def _fields(returned: object) -> tuple[str, ...]:
    paths = tuple(path for path, _ in leaves(returned))
    return paths if any("." in path for path in paths) else tuple(getattr(returned, "__match_args__", ()))


def _unlike_each_other(runs: Sequence[Run]) -> list[Run]:
    """Backward is the slow part, so it gets an even spread of the runs that differ in more than sizes."""

    def outline(run: Run) -> str:
        options = [value for value in run.arguments.values() if isinstance(value, str | bool | float)]
        options += [value for name, value in run.arguments.items() if name == "n"]  # A power, or an order.
        return repr(
            (list(run.arguments), list(map(len, run.shapes)), len(set(run.shapes)), options, id(run.sample.layer))
        )

    distinct = list({outline(run): run for run in runs}.values())
    count = min(len(distinct), _MOST_BACKWARD_SAMPLES)
    if runs[0].sample.layer is not None:
        return distinct
    return [distinct[at * len(distinct) // count] for at in range(count)]


def _trials(function: Function, parameters: tuple[str, ...], run: Run) -> Iterator[Trial]:
    for place, tensor in run.operands.items():
        if tensor.is_floating_point() and (trial := track(function, parameters, run.sample, place)):
            yield trial


def _alterations(run: Run) -> list[Convert]:
    """Other layouts and dtypes, which tell a view from a possible copy, and one dtype rule from another."""
    first = next(iter(run.operands))

    def first_strided(place: Place, tensor: Tensor) -> Tensor:
        return strided(tensor) if place == first else copy(place, tensor)

    def integers(place: Place, tensor: Tensor) -> Tensor:
        return tensor.abs().long() + 1 if tensor.is_floating_point() else copy(place, tensor)

    def small_integers(place: Place, tensor: Tensor) -> Tensor:
        return integers(place, tensor).int()

    def first_integer(place: Place, tensor: Tensor) -> Tensor:
        return integers(place, tensor) if place == first else copy(place, tensor)

    if not any(tensor.is_floating_point() for tensor in run.operands.values()):
        return [first_strided, lambda place, tensor: tensor.to(torch.bool, copy=True)]
    return [first_strided, integers, *([first_integer] if len(run.passed) > 1 else [small_integers])]


def _output(position: slice, runs: Sequence[Run], altered: Sequence[Run], trials: Sequence[list[Trial]]) -> Output:
    plain = [(run, result) for run in runs for result in run.results[position]]
    every = plain + [(run, result) for run in altered for result in run.results[position]]
    tracked = [any(any(trial.tracked_results[position]) for trial in group) for group in trials if group]
    can_track = any(result.is_floating_point() or result.is_complex() for _, result in plain)
    return Output(
        alias_rule(plain, every),
        differentiable=agreed(tracked) if can_track else False,
        dtype=dtype_rule(every),
        shape=shape_rule(plain),
        contiguous=agreed([result.is_contiguous() for _, result in plain]),
        widens=widens(every),
    )
