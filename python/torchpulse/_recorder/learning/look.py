"""One look at learning: the calls of a few whole steps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from torchpulse import _probe
from torchpulse._guest.user_code import Line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.model_look import ModelLook
from torchpulse._recorder.learning.optimizer_look import OptimizerLook
from torchpulse._recorder.learning.outputs import Outputs
from torchpulse._recorder.learning.reading import Reader
from torchpulse._recorder.learning.subjects import Subject, Subjects, unwrapped, weights_of
from torchpulse._recorder.source_search import matching_lines
from torchpulse._recorder.watchers.variables import user_variables

_MOST_MODELS = 16
_MOST_OPTIMIZERS = 8


def _alive(looks: dict[int, Any]) -> Iterator[tuple[Any, Any]]:
    pairs = ((look, look.subject.target()) for look in list(looks.values()))
    return ((look, target) for look, target in pairs if target is not None)


def _line_that_replaces(model: Any, optimizer_line: Line) -> Line | None:
    """The first after the optimizer's that assigns to the model's variable, or to a part of it."""
    names = "|".join(re.escape(name) for name, value, _ in user_variables() if value is model)
    assigns = rf"^\s*({names})(\.\w+|\[.*?\])*\s*=(?!=)(?!\s*\1\.)"
    lines = matching_lines(assigns, [optimizer_line[0]]) if names else []
    return next((line for line in lines if line[1] > optimizer_line[1]), None)


class Look:
    def __init__(self, torch: Any, reader: Reader, models: Subjects, optimizers: Subjects, number: int) -> None:
        self.steps = 0
        self.outputs = Outputs(torch, reader)
        self._torch, self._reader, self._number = torch, reader, number
        self._known_models, self._known_optimizers = models, optimizers
        self._models: dict[int, ModelLook] = {}
        self._optimizers: dict[int, OptimizerLook] = {}
        self._has_all_models = True
        self._backwards = 0
        self._scaled = False
        self._updating: OptimizerLook | None = None
        self._backwards_at_update: dict[int, int] = {}  # by optimizer
        self._has_logged_norm = False

    def leader(self) -> Subject | None:
        """The optimizer whose rate and gradient norm are recorded: the one that was seen first."""
        return min((look.subject for look in self._optimizers.values()), key=lambda its: its.number, default=None)

    def enter(self, model: Any, inputs: Any) -> None:
        self.outputs.enter(unwrapped(model), inputs)

    def leave(self, model: Any, output: Any) -> None:
        model = unwrapped(model)
        subject = self._known_models.of(model)
        if subject.number not in self._models:
            if len(self._models) == _MOST_MODELS:
                self._has_all_models = False
                return
            self._models[subject.number] = ModelLook(self._torch, self._reader, subject, model, self._number)
        self._models[subject.number].called(model, self._torch.is_grad_enabled(), self.steps)
        self.outputs.leave(model, output)

    def backward(self) -> None:
        for look, optimizer in _alive(self._optimizers):
            look.before_backward(optimizer)

    def gradients(self) -> None:
        self._backwards += 1
        for look, target in (*_alive(self._optimizers), *_alive(self._models)):
            look.after_backward(target)

    def scaler(self) -> None:
        self._scaled = True

    def update(self, optimizer: Any) -> None:
        scaled, self._scaled = self._scaled, False
        subject = self._known_optimizers.of(optimizer)
        if (
            subject.number not in self._optimizers
            and len(self._optimizers) < _MOST_OPTIMIZERS
            and weights_of(optimizer)
        ):
            self._optimizers[subject.number] = OptimizerLook(self._reader, subject, optimizer, self._number)
        self._updating = self._optimizers.get(subject.number)
        if self._updating is not None:
            self._updating.before_update(optimizer, scaled, self._follows_backward(subject))

    def _follows_backward(self, optimizer: Subject) -> bool:
        """Whether one has run since this was last asked."""
        before, self._backwards_at_update[optimizer.number] = (
            self._backwards_at_update.get(optimizer.number, 0),
            self._backwards,
        )
        return self._backwards > before

    def inner_update(self, optimizer: Any) -> None:
        if self._updating is not None and self._updating.subject.target() is optimizer:
            self._updating.before_inner_update(optimizer)

    def updated(self) -> None:
        look, self._updating = self._updating, None
        optimizer = look and look.subject.target()
        if look is None or optimizer is None:
            return
        look.after_update(optimizer, self._follows_backward(look.subject))
        if (
            look.subject is self.leader()
            and look.note.gradient_finite
            and not (self._has_logged_norm or look.is_sharded)
        ):
            self._has_logged_norm = True
            _probe.scalar("torchpulse:gradient_norm", look.note.gradient_norm)

    def close(self) -> bool:
        """Notes what was seen. True if that may be a fault, which only a further look can tell."""
        models, optimizers = list(_alive(self._models)), list(_alive(self._optimizers))
        weights = {id(model): [tensor for _, tensor in contents.named_tensors(model)] for _, model in models}
        in_models = {id(tensor) for tensors in weights.values() for tensor in tensors}
        in_optimizers = {id(tensor) for _, known in self._known_optimizers.living() for tensor in weights_of(known)}
        for look, model in models:
            look.note.steps = self.steps
            look.close(weights[id(model)], in_optimizers)
        for look, optimizer in optimizers:
            look.note.steps, look.note.backwards = self.steps, self._backwards
            look.close(optimizer, in_models if self._has_all_models and models else None)
        self._find_replaced(models, [look for look, _ in optimizers if look.note.unused])

        if any(look.trains_in_eval_mode() for look, _ in models) or any(look.is_in_doubt() for look, _ in optimizers):
            return True
        changes = {look.note.changed for look, _ in models}
        return not optimizers and False in changes and True not in changes

    def _find_replaced(self, models: list[tuple[ModelLook, Any]], outdated: list[OptimizerLook]) -> None:
        made_at = outdated[0].subject.made_at if outdated else None
        for look, model in models:
            if made_at is not None and look.note.strays:
                look.subject.mark("model-made", _line_that_replaces(model, made_at))

    def waiting_optimizer(self) -> Subject | None:
        """One that holds weights which got gradients in this look, in which no optimizer stepped."""
        trained = [model for look, model in _alive(self._models) if look.note.changed is False]
        if self._optimizers or not trained:
            return None
        weights = {id(tensor) for model in trained for _, tensor in contents.named_tensors(model)}
        known = self._known_optimizers.living()
        return next((its for its, optimizer in known if not weights.isdisjoint(map(id, weights_of(optimizer)))), None)
