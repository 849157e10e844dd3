"""A parameter gets gradients but is in no optimizer, or an optimizer is given nothing that it can train."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from leaflint.index.syntax import last_name, original_name
from leaflint.interpreter.state.frames import Site
from leaflint.model.events import Backward, EmptyOptimizer, LayerCall, Loaded, Optimizer, Step, UsedUp
from leaflint.model.graph.tensors import Node, Tensor, upstream
from leaflint.model.nn import modules
from leaflint.model.trace import Trace
from leaflint.rules.diagnosis import Diagnosis, made, name_of, raises
from leaflint.rules.evidence.passes import share_a_loop
from leaflint.rules.evidence.stacks import runs_under
from leaflint.rules.evidence.untrained import untrained
from leaflint.rules.policy import Cost

CODE = "unoptimized-parameter"


def check(trace: Trace) -> Iterator[Diagnosis]:
    if not trace.of(Optimizer):
        return
    if not trace.of(UsedUp):
        yield from (_empty(each) for each in trace.of(EmptyOptimizer) if not trace.passed_over(0, each.site.time))
    yield from _left_out(trace)
    yield from _plain_tensors(trace)


def _left_out(trace: Trace) -> Iterator[Diagnosis]:
    """Leaving out what was trained elsewhere is a way to freeze it, so only new, random weights count."""
    idle = untrained(trace)
    if not idle:
        return
    loaded = {tensor for each in trace.of(Loaded) for tensor in modules.tensors_below(each.module)}
    resting = {call.layer for call in trace.of(LayerCall) if call.evaluating}
    resting -= {call.layer for call in trace.of(LayerCall) if not call.evaluating}
    for parameter, backward in idle.items():
        step = next((c.stepped_by for c in backward.contributions if c.stepped_by and c.leaf.is_parameter), None)
        if step is None or parameter in loaded or parameter.owner in resting or not _is_random(parameter):
            continue
        if runs_under(parameter.site, "forward") or _is_made_for_one_step(parameter, step):
            continue  # It is no part of a model that an optimizer could have been given.
        is_in_sight = (parameter.site.time > trace.entered) == (step.optimizer.site.time > trace.entered)
        # A framework that trains on what a hook returns has been told of all the optimizers.
        if (is_in_sight or isinstance(backward.site.node, ast.Return)) and _is_meant_to_learn(
            trace, parameter, backward, step
        ):
            yield _diagnosis(parameter, backward, step)
            return


def _is_made_for_one_step(parameter: Tensor, step: Step) -> bool:
    return parameter.site.time > step.optimizer.site.time and share_a_loop(parameter.site, step.site)


def _is_random(parameter: Tensor) -> bool:
    if parameter.stands_for or parameter.exposed_at or not parameter.requires_grad:
        return False
    writes = (*(write.site for write in parameter.writes), *parameter.data_writes)
    return original_name(parameter.site.file.tree, parameter.site.node) != "deepcopy" and all(map(_initialises, writes))


def _initialises(write: Site) -> bool:
    return isinstance(write.node, ast.Call) and last_name(write.node) not in ("copy_", "load_state_dict")


def _is_meant_to_learn(trace: Trace, parameter: Tensor, backward: Backward, step: Step) -> bool:
    """It works on what trained layers give, or it is missing from a list of the parts of a model.

    One that only feeds them, or stands beside them, may be a fixed projection or a teacher.
    """
    nodes = [node for node in upstream(backward.edges) if isinstance(node, Node)]
    users = [node for node in nodes if any(edge.target is parameter for edge in node.edges)]
    before = set(upstream(edge for node in users for edge in node.edges))
    sources = step.optimizer.sources
    outermost = [
        m for m in sources if not any(m is p for o in sources if o is not m for _, p in modules.descendants(o))
    ]
    if any(isinstance(site.node, ast.arg) for site in parameter.site.stack()):
        # The model is an argument, and may come with trained weights.
        return len(outermost) > 1 and not before.isdisjoint(step.held)
    # Nobody means to keep a random table of embeddings, or a parameter that is written out by itself.
    owner = parameter.owner
    is_made_to_learn = owner is None or owner.cls.node is not None or "torch.nn.Embedding" in owner.cls.foreign
    return len(outermost) > 1 or not before.isdisjoint(step.held) or is_made_to_learn


def _diagnosis(parameter: Tensor, backward: Backward, step: Step) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.FREEZES,
        f"{name_of(parameter, 'a parameter')} gets gradients but is in no optimizer, so it keeps its first values",
        site=step.optimizer.site,
        label="does not hold it",
        event=step,
        outcome="leaves it as it is",
        story=[made(parameter, "made here"), (backward.site, "gives it a gradient")],
        advice="give it to the optimizer, or freeze it if it is not meant to learn",
        variant="left-out",
        tensor=parameter,
    )


def _plain_tensors(trace: Trace) -> Iterator[Diagnosis]:
    """An optimizer trains some of what it holds, but also holds a tensor that has never required grad."""
    last_steps = {step.optimizer: step for step in trace.of(Step) if step.applied}
    for optimizer, step in last_steps.items():
        for tensor in step.held:
            is_plain = tensor.requires_grad is False and tensor.traced and not tensor.is_parameter
            if is_plain and not (tensor.flagged_at or tensor.ever_reached or tensor.exposed_at or tensor.writes):
                yield Diagnosis(
                    CODE,
                    Cost.FREEZES,
                    f"{name_of(tensor)} is in an optimizer but does not require grad, so it is never trained",
                    site=tensor.site,
                    label="a plain tensor",
                    event=step,
                    outcome="passes over it",
                    story=[(optimizer.site, "holds it")],
                    advice="make it an `nn.Parameter`, or call `requires_grad_()` on it",
                    variant="plain",
                    tensor=tensor,
                )


def _empty(optimizer: EmptyOptimizer) -> Diagnosis:
    return Diagnosis(
        CODE,
        Cost.RAISES,
        "this optimizer is given no parameters",
        site=optimizer.site,
        label="",
        event=optimizer,
        outcome=raises("optimizer got an empty parameter list"),
        advice="keep what is to be trained in an `nn.Parameter` or a layer of the module, and leave some unfrozen",
        variant="empty",
    )
