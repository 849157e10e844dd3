"""A run that is resumed without the state of its optimizer, of its scheduler or of some of its parameters."""

from __future__ import annotations

import ast
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor
from torch.optim import lr_scheduler

from ....explain import source
from ....explain.failure import Failure
from ....explain.story import Story, Weight
from ....record.wrapping import Call
from ....sites import Place, Site, capture
from ... import values
from ...findings import When, hint, story
from ...parameters import OptimizerNote, ParameterNote, tensors_of
from ..base import Check, Step
from ..rates.curves import rates_of

if TYPE_CHECKING:
    from ...session import Session

_MOST_LOADS, _MOST_SAVES = 16, 8
_SMALL, _MOST_READ = 65536, 64


class Load(NamedTuple):
    """Of weights, into a model that has not trained."""

    site: Site
    counter: tuple[Place, int] | None
    """Where the program takes an epoch or a step from the same checkpoint, and which."""
    has_optimizer: bool
    """Whether the checkpoint holds an optimizer's state."""
    steps: int


class Restore(NamedTuple):
    """Of an optimizer."""

    site: Site
    """Empty if the state is that of an optimizer that had not stepped."""
    rates: list[float]
    was_scheduled: bool
    steps: int


class Resuming(Check):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._loads: weakref.WeakKeyDictionary[ParameterNote, Load] = weakref.WeakKeyDictionary()
        self._restores: dict[OptimizerNote, Restore] = {}
        self._looked_into = 0
        self._rates_before_load: list[float] = []
        self._saved_at: Site = ()
        self._saved_from: set[Site] = set()
        self._saves: list[list[int | None]] = []
        """The checksums of an optimizer's parameters, whenever its state was taken."""
        self._schedulers: weakref.WeakKeyDictionary[OptimizerNote, tuple[weakref.ref[Any], Site]]
        self._schedulers = weakref.WeakKeyDictionary()
        self._resumed: weakref.WeakKeyDictionary[OptimizerNote, tuple[Site, Load | None]] = weakref.WeakKeyDictionary()
        """Those whose scheduler has yet to show where it stands."""

    def before_load(self, call: Call) -> None:
        if self._looked_into >= _MOST_LOADS or not self.session.is_watching:
            return
        parameters = [self.roster.of(one) for one in call.args[0].parameters() if one.is_leaf and one.requires_grad]
        if not any(parameter.updates for parameter in parameters):
            self._looked_into += 1
            self._loads.update(dict.fromkeys(parameters, _read_checkpoint(call, self.session.steps)))

    def before_save(self, call: Call) -> None:
        self._saved_at = capture(call.caller)

    def _story(self, headline: str, load: Site) -> Story:
        made = story("lost-state", headline, load)
        made.add_site(self._saved_at[:1], "a checkpoint is saved here", Weight.DETAIL)
        return made

    def optimizer_saved(self, call: Call, optimizer: OptimizerNote) -> None:
        if optimizer.steps and self.session.is_watching:
            self._saved_from.add(optimizer.site[:1])
            self._saves = [*self._saves[1 - _MOST_SAVES :], _checksums(tensors_of(call.args[0]))]

    def before_optimizer_load(self, call: Call, optimizer: OptimizerNote) -> None:
        self._rates_before_load = rates_of(call.args[0])

    def optimizer_loaded(self, call: Call, optimizer: OptimizerNote) -> None:
        torch_optimizer = call.args[0]
        first_rates = [group.get("initial_lr") for group in torch_optimizer.param_groups]
        rates, was_scheduled = rates_of(torch_optimizer), None not in first_rates
        # Accelerate gives a new optimizer its own state back, with the rates at which its warm-up begins.
        is_further = was_scheduled and rates not in (first_rates, self._rates_before_load)
        has_progress = bool(torch_optimizer.state) or is_further
        if not optimizer.steps and len(self._restores) < _MOST_LOADS:
            site = capture(call.caller) if has_progress else ()
            self._restores[optimizer] = Restore(site, rates, was_scheduled, self.session.steps)

    def scheduler_made(self, call: Call, optimizer: OptimizerNote) -> None:
        self._schedulers[optimizer] = (weakref.ref(call.args[0]), capture(call.caller))

    def before_step(self, step: Step) -> None:
        restore = self._restores.get(step.optimizer)
        if not step.optimizer.steps and restore is not None and restore.site:
            self._judge_parameters(step, restore)

    def after_step(self, step: Step) -> None:
        if step.optimizer.steps != 1:
            return
        load = next((self._loads[one] for one, _ in step.served if one in self._loads and not one.updates), None)
        restore = self._restores.get(step.optimizer)
        if restore is not None and restore.site and restore.was_scheduled:
            self._resumed[step.optimizer] = (restore.site, load)
        elif load is not None and load.counter is not None:
            self._resumed[step.optimizer] = (load.site, load)
        if restore is None and load is not None and any(step.torch_optimizer.state.values()):
            self._judge_optimizer(step, load)

    def _judge_optimizer(self, step: Step, load: Load) -> None:
        """A training that starts from a checkpoint's weights takes nothing else from it."""
        made = self._story("training is resumed with a fresh optimizer, whose moments begin at 0", load.site)
        made.add_site(load.site, "the weights are loaded here")
        others = [one for one in self._restores.values() if one.site and one.steps == load.steps]
        scheduler = self._schedulers[step.optimizer][0]() if step.optimizer in self._schedulers else None
        for other in others[:1]:
            made.add_site(other.site, "another optimizer gets its state here")
        if load.counter is not None:
            made.add(load.counter[0], "the run's progress is taken from the checkpoint here")
        made.add_site(step.optimizer.site, "this optimizer is never given a state")
        made.advice = "Save the optimizer's `state_dict()`, and load it into the optimizer that trains."
        if others or load.counter is not None or getattr(scheduler, "last_epoch", 0) > 1:
            self.findings.suspect(("fresh optimizer", load.site), made, When.SOON)
        elif load.has_optimizer:
            # The line that made the optimizer whose state was saved shows that this is the same training.
            is_again = step.optimizer.site[:1] in self._saved_from
            self.findings.suspect(("fresh optimizer", load.site), made if is_again else hint(made), When.SOON)

    def _judge_parameters(self, step: Step, restore: Restore) -> None:
        """Only a process that has seen the state being taken can tell what the parameters were."""
        tensors = [tensor for _, tensor in step.pairs]
        saves = [save for save in self._saves if len(save) == len(tensors)]
        now = _checksums(tensors) if saves else []
        differences = ([index for index, one in enumerate(save) if one != now[index]] for save in saves)
        lost = min(differences, key=len, default=[])
        # If all differ, they may be those of another checkpoint.
        is_untouched = all(not one.updates and not step.models.around(tensor) for one, tensor in step.pairs)
        if lost and (is_untouched or len(lost) < len(now) - now.count(None)):
            made = self._story("training is resumed, but {} is not brought back", restore.site)
            made.add_site(step.models.made_at(tensors[lost[0]])[:1], "it is made here")
            made.add_site(restore.site, "its optimizer gets its state back here")
            made.advice = "Save and load every parameter that the optimizer trains."
            suspicion = self.findings.suspect(("lost parameter", restore.site), made, When.SOON)
            for index in lost:
                suspicion.add(step.pairs[index][0], step.models.lineage(tensors[index]))

    def scheduler_stepped(self, call: Call, optimizer: OptimizerNote) -> None:
        if optimizer not in self._resumed or optimizer not in self._schedulers:
            return
        (site, load), scheduler, restore = self._resumed.pop(optimizer), call.args[0], self._restores.get(optimizer)
        is_told_the_epoch = len(call.args) + len(call.kwargs) > 1
        if vars(scheduler).get("last_epoch") != 1 or is_told_the_epoch or _needs_no_state(scheduler, load, restore):
            return
        made = self._story("training is resumed, but the schedule starts from its beginning", site)
        made.add_site(self._schedulers[optimizer][1], "the scheduler is made here, and is never given a state")
        made.add_site(site, "the run is resumed here")
        made.add_site(capture(call.caller), "the scheduler takes its first step here", Weight.DETAIL)
        made.advice = "Save the scheduler's `state_dict()`, and load it with the optimizer's."
        self.findings.suspect(("fresh scheduler", site), made, When.SOON)


def _needs_no_state(scheduler: Any, load: Load | None, restore: Restore | None) -> bool:
    if isinstance(scheduler, lr_scheduler.ExponentialLR):
        return restore is not None  # It goes on from the optimizer's rate.
    functions = vars(scheduler).get("lr_lambdas", ())
    if not functions:
        return False
    rates = rates_of(scheduler.optimizer)
    if rates == scheduler.base_lrs and (restore is None or restore.rates == rates):
        return True  # As far as can be seen, it is constant.
    # A function that is given the step at which the run resumes adds it itself.
    cells = [cell.cell_contents for cell in getattr(functions[0], "__closure__", None) or ()]
    names = getattr(getattr(functions[0], "__code__", None), "co_names", ())
    given = [*cells, *(functions[0].__globals__.get(name) for name in names)]
    counter = load.counter[1] if load is not None and load.counter is not None else None
    return counter is not None and any(type(one) is int and 0 <= one - counter <= 1 for one in given)


def _checksums(tensors: list[Tensor]) -> list[int | None]:
    small = {id(one) for one in [one for one in tensors if one.numel() <= _SMALL][-_MOST_READ:]}
    return [values.checksum(one) if id(one) in small else None for one in tensors]


def _read_checkpoint(call: Call, steps: int) -> Load:
    """The checkpoint is the variable of a caller that has the weights among its values."""
    state, site, moment = call.argument(1, "state_dict"), capture(call.caller), Failure.here("", call.caller)
    try:
        for frame, place in moment.program[:2]:
            tables = [one for one in list(frame.f_locals.values()) if type(one) is dict]
            for checkpoint in (one for one in tables if any(value is state for value in one.values())):
                has_optimizer = any(type(one) is dict and "param_groups" in one for one in checkpoint.values())
                return Load(site, _counter_taken(checkpoint, place), has_optimizer, steps)
    finally:
        moment.release()
    return Load(site, None, False, steps)


def _counter_taken(checkpoint: dict[Any, Any], place: Place) -> tuple[Place, int] | None:
    """A whole number that the function keeps after the load, or that it counts on from. The rest size the model."""
    counters = {key: value for key, value in checkpoint.items() if type(value) is int and value > 0}
    counted = _names_counted_from(place.path) if counters else set()
    for statement in source.statements_in(source.scope_at(place)):
        is_counted = not counted.isdisjoint(map(source.last_name, source.targets(statement)))
        if isinstance(statement, (ast.Assign, ast.Return, ast.For)) and (is_counted or statement.lineno >= place.line):
            own = Place(place.path, statement.lineno)
            for node in source.nodes_at(own):
                if isinstance(node, ast.Constant) and node.value in counters:
                    return own, counters[node.value]
    return None


def _names_counted_from(path: str) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(source.module_of(path)):
        if isinstance(node, ast.AugAssign):
            names.add(source.last_name(node.target))
        elif isinstance(node, ast.Call) and source.called(node) == "range" and len(node.args) > 1:
            names.update(map(source.last_name, ast.walk(node.args[0])))
    return names - {""}
