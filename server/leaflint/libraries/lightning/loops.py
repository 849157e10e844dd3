"""The loops of Lightning's trainer, with the hooks in the order in which it calls them."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Final

from leaflint.interpreter.evaluation import calls, conditions, functions
from leaflint.interpreter.objects import attributes, containers, escape
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Bound, Builtin, Count, Extent, Instance, Seq, Table, Value
from leaflint.libraries import driving
from leaflint.libraries.lightning import inherited
from leaflint.libraries.lightning.state import Trainer, configured, state_of
from leaflint.model.graph import graph
from leaflint.model.graph.tensors import Mode
from leaflint.model.nn import modules
from leaflint.model.unknown import shadows
from leaflint.model.world import World

STAGES: Final = {"validate": "validation", "test": "test", "predict": "predict"}
"""The trainer's methods, with what their hooks are named after."""
EVENTS: Final = (
    *(
        f"on_{stage}{part}_{end}"
        for stage in ("train", *STAGES.values())
        for part in ("", "_epoch", "_batch")
        for end in ("start", "end")
    ),
    *(f"on_{stage}_model_{mode}" for stage in STAGES.values() for mode in ("train", "zero_grad")),
    *("prepare_data", "teardown"),
    *("setup", "configure_model", "on_fit_start", "on_fit_end", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step", "configure_gradient_clipping"),
)
_WATCHERS: Final = ("Checkpoint", "EarlyStopping", "Monitor", "ProgressBar", "Summary", "Timer")
"""How the names of Lightning's own callbacks end, if they only look on."""
_NO_CALLBACK_RESETS: Final = "unless a callback resets the module between batches"
_NO_CALLBACK_TURNS_GRAD_ON: Final = "unless a callback turns grad mode on"


class _Run:
    """One call of `fit`, `validate`, `test` or `predict`."""

    def __init__(self, w: World, trainer: Trainer, module: Instance, node: ast.AST) -> None:
        self.w, self.trainer, self.module, self.node = w, trainer, module, node
        given = driving.members(w, trainer.setting("callbacks"), node)
        self.callbacks = [each for each in given if isinstance(each, Instance) and _is_plain_callback(each)]
        self.has_unseen_callbacks = driving.override(module, "configure_callbacks") is not None or any(
            each not in self.callbacks and not _only_looks_on(each) for each in given
        )

    def tell(self, event: str, *arguments: Value, **optional: Value) -> None:
        for callback in self.callbacks:
            driving.call_hook(self.w, callback, event, self.node, self.trainer, self.module, *arguments, **optional)
        self.call(event, *arguments, **optional)

    def call(self, hook: str, *arguments: Value, **optional: Value) -> Value:
        return driving.call_hook(self.w, self.module, hook, self.node, *arguments, **optional)

    def set_up(self, stage: str) -> None:
        self.call("prepare_data")
        self.tell("setup", stage)
        self.call("configure_model")

    def transferred(self, batch: Value) -> Value:
        for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
            changed = self.call(hook, batch, 0)
            batch = batch if changed is MISSING else changed
        return batch

    def evaluate(self, name: str, loader: Value, inference: bool) -> None:
        w, step = self.w, driving.override(self.module, f"{name}_step")
        if step is None:
            return
        mode = Mode(enabled=False, inference=inference)
        if self.has_unseen_callbacks and not inference and not w.m.assume(_NO_CALLBACK_TURNS_GRAD_ON, self.node):
            mode = Mode(enabled=None)

        def run(batch: Value, index: Value) -> None:
            batch = self.transferred(batch)
            self.tell(f"on_{name}_batch_start", batch, index, dataloader_idx=0)
            outputs = self.call(f"{name}_step", batch, index, dataloader_idx=0)
            self.tell(f"on_{name}_batch_end", outputs, batch, index, dataloader_idx=0)

        with w.switched(mode), driving.keeping_modes(self.module):
            if self.call(f"on_{name}_model_eval") is MISSING:
                calls.call_method(w.m, self.module, "eval", Call(self.node))
            self.tell(f"on_{name}_start")
            self.tell(f"on_{name}_epoch_start")
            driving.each_batch(w, loader, step.node, run)
            self.call(f"{name}_epoch_end", w.m.unknown(self.node))
            self.tell(f"on_{name}_epoch_end")
            self.tell(f"on_{name}_end")
        self.call(f"on_{name}_model_train")


class _Fit(_Run):
    def __init__(self, w: World, trainer: Trainer, module: Instance, call: Call) -> None:
        super().__init__(w, trainer, module, call.node)
        self.loaders = call.get(1, "train_dataloaders"), call.get(2, "val_dataloaders")
        self.step = driving.override(module, "training_step")
        self.batches = 0
        self.outputs = Seq("list", [])
        """Lightning 1 collects them for `training_epoch_end`."""

    def run(self) -> None:
        w, node = self.w, self.node
        self.set_up("fit")
        for parameter in modules.parameters(w, self.module) if self.has_unseen_callbacks else ():
            parameter.requires_grad = parameter.requires_grad or None
        state_of(w, self.module).optimizers = None
        configured(w, self.module, node)
        self.tell("on_fit_start")
        if self.loaders[0] is None:
            self.call("train_dataloader")
        if not any(name.startswith("lightning.") for name in self.module.cls.foreign):
            # From 2.2 on the modes are left as they are, but the package's old name is mostly used with older ones.
            calls.call_method(w.m, self.module, "train", Call(node))
        self.tell("on_train_start")
        if self._epochs_differ():
            driving.each_batch(w, None, node, lambda _, epoch: self._epoch(epoch))
        else:
            self._epoch(w.m.unknown(node, sort="number"))
        self.trainer.progress.clear()
        self.tell("on_train_end")
        self.tell("on_fit_end")
        self.tell("teardown", "fit")

    def _epochs_differ(self) -> bool:
        """If not, one stands for all."""
        listeners = (self.module, *self.callbacks)
        return self.trainer.setting("max_epochs") != 1 and any(
            driving.mentions(each, "current_epoch", "eval")
            or any(driving.override(each, f"on_train_epoch_{end}") for end in ("start", "end"))
            for each in listeners
        )

    def _epoch(self, epoch: Value) -> None:
        self.trainer.progress["current_epoch"] = epoch
        self.outputs = Seq("list", [], born=self.w.m.clock)
        self.tell("on_train_epoch_start")
        if self.step is not None:
            driving.each_batch(self.w, self.loaders[0], self.step.node, self._batch)
        self.trainer.progress.pop("global_step", None)
        self.evaluate("validation", self.loaders[1], inference=False)
        self.call("training_epoch_end", self.outputs)
        self.tell("on_train_epoch_end")

    def _batch(self, batch: Value, index: Value) -> None:
        w, m = self.w, self.w.m
        steps = Count(self.batches, m.shortened, False, m.site(self.node)) if m.shortened else self.batches
        self.trainer.progress["global_step"] = steps
        if self.batches and self.has_unseen_callbacks and not m.assume(_NO_CALLBACK_RESETS, self.node):
            escape.age(m, self.module, ())
        self.batches += 1
        batch = self.transferred(batch)
        self.tell("on_train_batch_start", batch, index, dataloader_idx=0)
        outputs = self._automatic(batch, index) if self._is_automatic() else self._training_step(batch, index, None)
        if driving.override(self.module, "training_epoch_end") is not None:
            with driving.at_end_of(w, self.step, self.node) as end:
                containers.add_all(m, self.outputs, Seq("list", [outputs]), end)
        self.call("lr_scheduler_step", driving.bystander(w, self.node), None, optimizer_idx=0)
        self.tell("on_train_batch_end", outputs, batch, index, dataloader_idx=0)

    def _is_automatic(self) -> bool:
        flag = attributes.get(self.w.m, self.module, "automatic_optimization", self.node)
        if flag is True and driving.mentions(self.module, "manual_backward"):
            return False  # Something out of sight turns it off.
        return conditions.truth(self.w.m, flag, self.node, prefer=not driving.mentions(self.module, "manual_backward"))

    def _training_step(self, batch: Value, index: Value, position: Value) -> Value:
        precision = self.w.m.likely(self.trainer.setting("precision", 32))
        is_mixed = precision not in (MISSING, 32, "32", "32-true", 64, "64", "64-true")
        with self.w.switched(replace(self.w.mode, hides_saves=is_mixed)):
            if position is None:
                return self.call("training_step", batch, index, **self._left_out("optimizer_idx", "hiddens"))
            return self.call("training_step", batch, index, optimizer_idx=position, **self._left_out("hiddens"))

    def _left_out(self, *names: str) -> dict[str, Value]:
        """Lightning 1 passes these only at times. A default stands, and with none they are unknown."""
        signature = functions.parameters(self.step.node.args) if self.step else ()
        required = (parameter.arg for parameter, default, _ in signature if default is None)
        return {name: self.w.m.unknown(self.node) for name in required if name in names}

    def _automatic(self, batch: Value, index: Value) -> Value:
        w, found, outputs = self.w, configured(self.w, self.module, self.node), None
        if not found.items:
            return self._training_step(batch, index, None)
        for position, optimizer in enumerate(found.items):
            toggling = Call(self.node, [optimizer])
            if len(found.items) > 1:
                inherited.toggle(w, self.module, toggling)
            number = position if found.extent is Extent.EXACT else w.m.unknown(self.node, sort="number")
            outputs = self._optimize(batch, index, optimizer, number)
            inherited.untoggle(w, self.module, toggling)
        return outputs

    def _optimize(self, batch: Value, index: Value, optimizer: Value, position: Value) -> Value:
        w, epoch, outputs = self.w, self.trainer.progress["current_epoch"], None

        found = configured(w, self.module, self.node)
        is_one_of_several = len(found.items) > 1 or found.extent is not Extent.EXACT

        def overridable(hook: str, *arguments: Value, older: tuple[Value, ...]) -> None:
            """`older` is what Lightning 1 passes, which a hook shows by having room for it."""
            own = driving.override(self.module, hook)
            if self.call(hook, *(older if own and len(own.parameters) >= len(older) else arguments)) is MISSING:
                with driving.at_end_of(w, self.step, self.node) as end:
                    inherited.METHODS[hook](w, self.module, Call(end, list(arguments)))

        def closure(_: Call) -> Value:
            nonlocal outputs
            result = self._training_step(batch, index, position if is_one_of_several else None)
            loss = driving.loss_in(w, result, self.node)
            self.tell("on_before_zero_grad", optimizer)
            overridable("optimizer_zero_grad", epoch, index, optimizer, older=(epoch, index, optimizer, position))
            if loss is not None:
                self.tell("on_before_backward", loss)
                overridable("backward", loss, older=(loss, optimizer, position))
                self.tell("on_after_backward")
            self.tell("on_before_optimizer_step", optimizer, optimizer_idx=position)
            self.call("configure_gradient_clipping", optimizer, optimizer_idx=position)
            outputs = self._outputs(result, loss)
            return loss

        run = Bound(Builtin(closure), ())
        overridable("optimizer_step", epoch, index, optimizer, run, older=(epoch, index, optimizer, position, run))
        return outputs

    def _outputs(self, result: Value, loss: Value) -> Value:
        """Lightning detaches the loss, and nothing else."""
        tensor = shadows.known_tensor(loss)
        if tensor is None:
            return self.w.m.unknown(self.node)
        outputs = Table(dict(result.entries), result.extent) if isinstance(result, Table) else Table()
        outputs.entries["loss"] = "loss", graph.new_tensor("loss", tensor.site).copy_layout(tensor)
        return outputs


def _is_plain_callback(callback: Instance) -> bool:
    return all(name.endswith((".Callback", *_WATCHERS)) for name in callback.cls.foreign)


def _only_looks_on(callback: Value) -> bool:
    return driving.maker_of(callback).endswith(_WATCHERS)


def fit(w: World, trainer: Trainer, module: Instance, call: Call) -> None:
    with w.switched(Mode()):
        _Fit(w, trainer, module, call).run()


def evaluate(w: World, trainer: Trainer, module: Instance, stage: str, call: Call) -> None:
    """A trainer that is out of sight is given the milder of its two ways to turn grad mode off."""
    run = _Run(w, trainer, module, call.node)
    run.set_up(stage)
    run.evaluate(STAGES[stage], call.get(1, "dataloaders"), trainer.uses_inference_mode(w, call.node))
