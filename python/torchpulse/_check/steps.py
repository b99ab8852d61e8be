"""Ends the script once its steps show nothing new. A running epoch is cut short first, to reach the evaluation."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from torchpulse import _probe
from torchpulse._check import copies, operators, shapes, trace_log
from torchpulse._guest import patch, user_code

_QUIET_STEPS = 4
# A loop that cannot be cut gets longer, in case it is short and more of the script follows.
_QUIET_STEPS_WITHOUT_LOADER = 20
# For the same reason training that shows nothing new goes on for this much more, on any device, before it is stopped.
_GRACE_OPERATORS, _GRACE_SECONDS = 4000, 10
# For a loop with no module, backward call or optimizer.
_QUIET_OPERATORS = 5000
# In operators alone, so that neither imports nor a busy machine decide how much is checked.
_LONG_SECONDS = 5
_BATCHES_AFTER_CUT = 2
# Scripts compare an evaluation's predictions with all of the labels, so one that is no longer than this runs whole.
_EVALUATION_BATCHES, _EVALUATION_SECONDS = 1000, 15
# A step of training counts as 1. Any other call counts for less, since training may yet follow it.
_OTHER_CALL = 1 / 32
# What a second pass may spend on whole epochs, for a script that failed after a cut.
_WHOLE_OPERATORS, _WHOLE_SECONDS = 100_000, 30
_LEAVES_THE_MACHINE = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "socket.getaddrinfo"}


class _Cut(StopIteration):
    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __str__(self) -> str:
        """A script that shows it has taken it for an error, though it may yet exit with status 0."""
        trace_log.once("error", trace_log.here(), message="StopIteration")
        return ""


class _Steps:
    def __init__(self) -> None:
        # In a second pass: how many epochs the first had cut when the script failed.
        self.epochs_to_spare = int(os.environ.get("TORCHPULSE_CHECK_WHOLE_EPOCHS", 0))
        self.may_cut = self.epochs_to_spare == 0
        self.in_whole_epoch = False
        self.grace_ends: tuple[int, float] | None = None
        self.spared_from = 0
        self.unfed_model = 0
        self.has_optimizer = False
        self.mentions_training: bool | None = None
        self.known = 0
        self.quiet = 0.0
        self.quiet_operators = 0
        self.began = False
        self.seconds = 0.0
        self.batches = 0
        self.depth = 0
        self.cutting = False
        self.was_cut = False
        self.trained = 0
        self.evaluating_until = 0.0

    def advance(self, evidence: str, identity: int) -> None:
        if torch.utils.data.get_worker_info() is not None:
            return
        begins_step = _probe.count_call("step" if evidence == "optimizer" else evidence, identity)
        trains = evidence == "optimizer" or (evidence == "backward" and not self.has_optimizer)
        weight = 1 if begins_step and trains else _OTHER_CALL
        trace_log.write("step", evidence=evidence)
        copies.notice_freed()
        self.began = True
        if evidence != "forward":
            self.trained += 1
        elif time.monotonic() < self.evaluating_until:
            weight = 0
        if self.in_whole_epoch or (self.was_cut and self.epochs_to_spare > 0):
            if operators.total.count - self.spared_from > _WHOLE_OPERATORS or self.seconds > _WHOLE_SECONDS:
                trace_log.write("gave_up")
                trace_log.stop()
            return
        known = len(operators.variants) + shapes.count()
        self.quiet = self.quiet + weight if known == self.known else 0
        self.known = known
        is_long = self.seconds > _LONG_SECONDS and (evidence == "optimizer" or self.only_infers())
        if self.was_cut and evidence == "optimizer" and (is_long or self.quiet >= 1):
            self.stop_after_grace()
        enough = _QUIET_STEPS if self.batches else _QUIET_STEPS_WITHOUT_LOADER
        if self.quiet >= enough or (is_long and not self.cutting):
            if self.batches and not self.cutting:
                self.cutting, self.quiet = True, 0
            else:
                self.stop_after_grace()

    def only_infers(self) -> bool:
        if self.trained or self.has_optimizer:
            return False
        if self.mentions_training is None:
            self.mentions_training = user_code.mentions_training()
        return not self.mentions_training

    def stop_after_grace(self) -> None:
        count, now = operators.total.count, time.monotonic()
        if self.grace_ends is None:
            self.grace_ends = count + _GRACE_OPERATORS, now + _GRACE_SECONDS
            sys.addaudithook(_stop_before_publishing)
        if self.seconds > _LONG_SECONDS or count >= self.grace_ends[0] or now >= self.grace_ends[1]:
            trace_log.stop()

    def count_operator(self, seconds: float) -> None:
        self.seconds += seconds
        if not self.began and not self.has_optimizer:
            self.quiet_operators = self.quiet_operators + 1 if len(operators.variants) == self.known else 0
            self.known = len(operators.variants)
            if self.quiet_operators >= _QUIET_OPERATORS:
                trace_log.stop()

    def enter_module(self, module: torch.nn.Module, args: tuple) -> None:
        if self.depth == 0:
            self.unfed_model = id(module) if next(module.parameters(), None) is not None else 0
            if self.unfed_model:
                self.advance("forward", id(module))
        # This hook sees no keyword arguments, so the input may first show at a layer inside.
        if self.unfed_model and shapes.fed(self.unfed_model, args):
            self.unfed_model = 0
        self.depth += 1

    def leave_module(self, *_details: object) -> None:
        self.depth = max(self.depth - 1, 0)

    def may_fetch(self, iterator: Any) -> bool:
        self.batches += 1
        _probe.count_call("next", 0)
        if iterator._num_yielded == 0:
            iterator._torchpulse_cut_at, iterator._torchpulse_spared = 0, False
        if iterator._num_yielded <= 1:  # the first batch also waits for the workers to start
            iterator._torchpulse_start = (self.trained, time.monotonic())
        self.evaluating_until, self.in_whole_epoch = 0, False
        if not self.cutting or iterator._num_yielded - getattr(iterator, "_torchpulse_cut_at", 0) < _BATCHES_AFTER_CUT:
            return True
        if self._is_short_evaluation(iterator):
            if iterator._num_yielded < len(iterator):
                self.evaluating_until = time.monotonic() + _EVALUATION_SECONDS
            return True
        if not self.was_cut:
            self.spared_from = operators.total.count
            sys.addaudithook(_stop_before_publishing)
        if self.may_cut:
            trace_log.write("cut")
        elif not getattr(iterator, "_torchpulse_spared", False):
            iterator._torchpulse_spared = True
            self.epochs_to_spare -= 1
        self.was_cut, self.in_whole_epoch = True, not self.may_cut
        return self.in_whole_epoch

    def _is_short_evaluation(self, iterator: Any) -> bool:
        try:
            batches, (trained, start) = len(iterator), iterator._torchpulse_start
        except (TypeError, AttributeError):  # a stream, or one that was resumed midway
            return False
        # The pace of the first few batches says little: they also load code and fill caches.
        expected_seconds = (time.monotonic() - start) * batches / max(iterator._num_yielded, min(batches, 20))
        return trained == self.trained and batches <= _EVALUATION_BATCHES and expected_seconds <= _EVALUATION_SECONDS


def _stop_before_publishing(event: str, details: tuple) -> None:
    """The script may reach its end, believe that its training is complete, and upload the model."""
    if event in _LEAVES_THE_MACHINE or (event == "socket.connect" and isinstance(details[1], tuple)):
        trace_log.stop()


def _end_epoch_at_cut(iterate: Callable, /, *args: Any) -> Iterator:
    """For a loader that takes each epoch from one endless iterator, and so expects no StopIteration."""
    try:
        yield from iterate(*args)
    except RuntimeError as error:
        if not isinstance(cut := error.__cause__, _Cut):
            raise
        cut.iterator._torchpulse_cut_at = cut.iterator._num_yielded


def _watch_loader_class(cls: type, /, **options: Any) -> None:
    super(DataLoader, cls).__init_subclass__(**options)  # type: ignore[arg-type]
    if inspect.isgeneratorfunction(vars(cls).get("__iter__")):
        patch.permanent.wrap(cls, "__iter__", _end_epoch_at_cut)


def _calling_line() -> int:
    frame = user_code.user_frame()
    return 0 if frame is None else id(frame.f_code) + frame.f_lasti


def _first_parameter(optimizer: Any) -> int:
    return next((id(parameter) for group in optimizer.param_groups for parameter in group["params"]), 0)


def stop_when_nothing_is_new() -> None:
    steps = _Steps()

    def create_optimizer(create: Any, *args: Any, **kwargs: Any) -> None:
        steps.has_optimizer = True
        create(*args, **kwargs)

    def run_backward(backward: Any, *args: Any, **kwargs: Any) -> None:
        is_nested = torch._C._current_autograd_node() is not None
        backward(*args, **kwargs)
        if not is_nested:
            steps.advance("backward", _calling_line())

    def next_batch(fetch: Any, iterator: Any) -> Any:
        if not steps.may_fetch(iterator):
            raise _Cut(iterator)
        return fetch(iterator)

    patch.permanent.wrap(torch.optim.Optimizer, "__init__", create_optimizer)
    patch.permanent.wrap(torch.autograd, "backward", run_backward)
    patch.permanent.wrap(_BaseDataLoaderIter, "__next__", next_batch)
    patch.permanent.set(DataLoader, "__init_subclass__", classmethod(_watch_loader_class))
    operators.after_each_on_gpu.append(steps.count_operator)
    register_optimizer_step_post_hook(lambda optimizer, *_: steps.advance("optimizer", _first_parameter(optimizer)))
    torch.nn.modules.module.register_module_forward_pre_hook(steps.enter_module)
    torch.nn.modules.module.register_module_forward_hook(steps.leave_module, always_call=True)
