"""When to look at learning.

A look reads from the GPU, so it never shares a step with the timing of kernels. The first covers the steps before the
first close look, and each later close look is followed by one. A further one is taken when a model is called in a new
way or the rate collapses, and at doubling gaps for as long as the last one left a doubt.
"""

from __future__ import annotations

import math
import sys
import time
from types import ModuleType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes, patch, user_code
from torchpulse._guest.user_code import user_line
from torchpulse._recorder import contents
from torchpulse._recorder.learning import bad_loss
from torchpulse._recorder.learning.look import Look
from torchpulse._recorder.learning.observer import MODELS, NOTHING, Observer
from torchpulse._recorder.learning.optimizer_look import rate_of
from torchpulse._recorder.learning.padding import Padding
from torchpulse._recorder.learning.reading import Reader
from torchpulse._recorder.learning.subjects import Subject, Subjects, unwrapped

_STEPS = 3
_FIRST_GAP, _LONGEST_GAP = 8, 4096  # steps until a doubt is looked into
_PROMPT_LOOKS = 32  # after so many, looks keep _PAUSE_S apart
_PAUSE_S = 10.0
_MOST_BAD_LOSSES = 24
_COLLAPSE = 1000


class LearningLooks(Observer):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._reader = Reader(torch)
        self._models, self._optimizers = Subjects(), Subjects()
        self._look: Look | None = None
        self._count = 0
        self._padding = Padding(torch, self._reader)
        self._only_counts_tokens = self._waits_for_steps = False
        self._closed_at = -math.inf
        self._gap = _FIRST_GAP
        self._kernels_are_timed = self._is_owed = False
        self._has_stepped = self._noted_idle = False
        self._leader: Subject | None = None
        self._rate: float | None = None
        self._rate_in_look: float | None = None
        self._bad_losses = 0

    def attach(self) -> None:
        super().attach()
        torch = self.torch
        patch.while_recording.around(torch.optim.Optimizer, "__init__", self._before_new_optimizer)
        patch.while_recording.around(torch.nn.Module, "eval", self._before_eval)

    def _before_new_optimizer(self, args: Any, kwargs: Any) -> None:
        _probe.call(self.guarded, self._note_optimizer, args)

    def _note_optimizer(self, args: Any) -> None:
        if args:
            self._optimizers.of(args[0]).made_at = user_line()

    def _before_eval(self, args: Any, kwargs: Any) -> None:
        caller = sys._getframe(1).f_back
        _probe.call(self.guarded, self._note_eval, (args, caller.f_code.co_filename if caller else ""))

    def _note_eval(self, call: tuple[Any, str]) -> None:
        args, file = call
        if args and contents.stored(args[0], "_modules") is not None:
            subject = self._models.of(unwrapped(args[0]))
            subject.eval_at, subject.eval_by_library = user_line(), not user_code.is_user_file(file)

    def _open(self) -> None:
        self._is_owed = self._kernels_are_timed
        if self._is_owed:
            return
        if self._look is None:
            self._count += 1
            self._padding.begin_look()
            self._look = Look(self.torch, self._reader, self._models, self._optimizers, self._count)
        self._only_counts_tokens = False
        _probe.observe(MODELS)

    def _open_if_affordable(self) -> None:
        if self._count < _PROMPT_LOOKS or time.monotonic() >= self._closed_at + _PAUSE_S:
            self._open()

    def _close(self) -> None:
        look, self._look = self._look, None
        if look is None:
            return
        in_doubt = look.steps < 2
        if not in_doubt and self._reader.is_unseen():
            with self.torch._C.DisableTorchFunction():
                in_doubt = look.close()
                self._note_waiting(look.waiting_optimizer())
        self._closed_at = time.monotonic()
        self._waits_for_steps = in_doubt and self._gap <= _LONGEST_GAP
        _probe.observe(NOTHING, self._gap if self._waits_for_steps else 0)
        self._gap = min(2 * self._gap, 2 * _LONGEST_GAP) if in_doubt else _FIRST_GAP

    def _note_waiting(self, optimizer: Subject | None) -> None:
        if optimizer is not None and not self._has_stepped and not self._noted_idle:
            self._noted_idle = True
            notes.IdleOptimizer(idle=True).send(optimizer.made_at)

    def _note_stepping(self) -> None:
        if self._noted_idle and not self._has_stepped:
            notes.IdleOptimizer(idle=False).send()
        self._has_stepped = True

    def _log_rate(self, rate: float | None) -> None:
        self._rate = rate
        if rate is not None:
            _probe.scalar("torchpulse:learning_rate", rate)

    def _follow_rate(self) -> bool:
        """True if it has left 0 or collapsed since the last look."""
        optimizer = self._leader and self._leader.target()
        rate = None if optimizer is None else rate_of(optimizer)
        has_changed = rate != self._rate
        self._log_rate(rate)
        if rate is None or not has_changed:
            return False
        before = self._rate_in_look
        return before is not None and (rate > 0 if before == 0 else rate * _COLLAPSE < before)

    def restart(self) -> None:
        if _probe.step_source() == "optimizer":
            self._note_stepping()
        self._gap = _FIRST_GAP
        if self._look is not None:
            self._look.steps = 1
        self._open()

    def tick(self, step: int, memory_bytes: int) -> None:
        if self._follow_rate() and self._look is None:
            self._open_if_affordable()
        if (
            self._look is None
            and not (self._kernels_are_timed or self._waits_for_steps)
            and self._padding.wants_a_step()
        ):
            self._only_counts_tokens = True
            _probe.observe(MODELS)

    def _stop_counting_tokens(self) -> bool:
        was_counting, self._only_counts_tokens = self._only_counts_tokens, False
        if was_counting:
            _probe.observe(NOTHING)
        return was_counting

    def begin_look(self) -> None:
        self._stop_counting_tokens()
        self._close()
        self._kernels_are_timed = True

    def end_look(self, steps: int) -> None:
        self._kernels_are_timed = False
        if self._is_owed or time.monotonic() >= self._closed_at + _PAUSE_S:
            self._open()

    def finish(self) -> None:
        # A GPU that hangs must not keep the process from ending.
        self._reader.only_cpu = True
        self._follow_rate()
        self._close()

    def _open_look(self) -> Look | None:
        return self._look if self._reader.is_unseen() else None

    def on_new_mode(self, model: Any) -> None:
        model = unwrapped(model)
        subject = self._models.of(model)
        gradients, training = self.torch.is_grad_enabled(), contents.stored(model, "training") is not False
        subject.is_called |= gradients
        subject.was_training |= gradients and training
        subject.was_evaluated |= not gradients and not training
        if self._look is not None and gradients and not training and subject.was_training:
            self._close()  # it has seen the model train in the other mode
        self._open_if_affordable()

    def on_step(self) -> None:
        if self._stop_counting_tokens():
            return
        if self._look is None:
            self._open()
            return
        self._look.steps += 1
        if self._look.steps >= _STEPS:
            self._close()

    def on_enter(self, model: Any, inputs: Any) -> None:
        if look := self._open_look():
            look.enter(model, inputs)
        if self._reader.is_unseen():
            self._padding.enter(model, inputs)

    def on_mask(self, mask: Any, name: str) -> None:
        if self._reader.is_unseen():
            self._padding.mask(mask, name)

    def on_leave(self, model: Any, output: Any) -> None:
        self._padding.leave()
        if look := self._open_look():
            look.leave(model, output)

    def on_enter_layer(self, layer: Any, inputs: Any) -> None:
        self._padding.enter_layer(inputs)

    def on_leave_layer(self, layer: Any, output: Any) -> None:
        if look := self._open_look():
            look.outputs.leave_layer(layer, output)

    def on_backward(self, loss: Any = None) -> None:
        if look := self._open_look():
            look.backward()

    def on_gradients(self) -> None:
        if look := self._open_look():
            look.gradients()

    def on_scaler(self) -> None:
        if look := self._open_look():
            look.scaler()

    def on_update(self, optimizer: Any) -> None:
        self._note_stepping()
        if look := self._open_look():
            look.update(optimizer)
            self._leader = look.leader()
            if self._leader is not None and self._leader.target() is optimizer:
                self._rate_in_look = rate_of(optimizer, self._reader)
                self._log_rate(self._rate_in_look)

    def on_inner_update(self, optimizer: Any) -> None:
        if look := self._open_look():
            look.inner_update(optimizer)

    def on_updated(self) -> None:
        if look := self._open_look():
            look.updated()

    def on_bad_loss(self, loss: Any, batch: Any) -> None:
        if self._bad_losses < _MOST_BAD_LOSSES and self._reader.is_unseen() and type(loss) is self.torch.Tensor:
            self._bad_losses += 1
            models = [model for subject, model in self._models.living() if subject.is_called]
            bad_loss.examine(self.torch, self._reader, loss, batch, models)
