"""What a trial needs beyond the recorded run: every step's loss, and which settings could apply to the script."""

import collections
import math
import re
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchpulse import _probe
from torchpulse._guest import patch, user_code
from torchpulse._recipe import optimizers, precision
from torchpulse._recipe.loaders import upkeep
from torchpulse._recipe.loaders.processes import OwnLoader
from torchpulse._recipe.tensors import nodes_behind
from torchpulse._trial.habits import Habits
from torchpulse._trial.in_a_loop import is_in_a_loop
from torchpulse._trial.loader_facts import loader_facts

_ATTENTION = re.compile(r"ScaledDotProduct(Cudnn|Flash|Efficient)Attention(?!ForCpu)")
_COMPARED_STEPS = 20  # as src/tune/first_epoch.h has it


class Observer:
    def __init__(self, awaits_training: bool) -> None:
        self._awaits_training = awaits_training
        self._has_optimizer = self._can_fuse = False
        self._source = ""  # of the steps that are counted
        self._training = False  # the steps so far are those of a training loop
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        # The probe may skip a loss rather than wait for a Mac's GPU. These stay on the device until the trial ends.
        self._losses: list[list[Any]] = [[]]
        self._unscaled: Any = None
        self._iterators: collections.deque[tuple[Any, Any]] = collections.deque(maxlen=16)
        self._loader: Any = None
        self._short_lived: dict[int, int] = {}  # the passes of the loaders that were made in a loop, by id
        self._habits = Habits()
        self._nodes: list[str] | None = None  # of the first backward pass
        self._calls_before_training = 0
        self._epoch: Any = None  # the iterator that fed the first step
        self._has_ended_an_epoch = False
        self._first_epoch_steps: int | None = None
        patch.permanent.wrap(torch.optim.Optimizer, "__init__", self._create_optimizer)
        upkeep.end_promptly()  # the loader is kept here beyond its time
        register_optimizer_step_pre_hook(self._before_optimizer_step)
        patch.permanent.wrap(torch.autograd, "backward", self._backward)
        patch.permanent.wrap(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler, "scale", self._scale)
        patch.permanent.wrap(torch.utils.data.DataLoader, "__init__", self._create_loader)
        patch.permanent.wrap(torch.utils.data.DataLoader, "__iter__", self._iterate)

    def _create_optimizer(self, original: Any, *args: Any, **kwargs: Any) -> None:
        self._has_optimizer = True
        original(*args, **kwargs)

    def _before_optimizer_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if optimizer in self._optimizers:
            return
        self._optimizers.add(optimizer)
        for group in optimizer.param_groups:
            self._can_fuse |= optimizers.can_fuse(optimizer, group)

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        self._unscaled = outputs
        return original(scaler, outputs)

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        loss, self._unscaled = tensors if self._unscaled is None else self._unscaled, None
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._losses[-1].append(loss.detach())
        if self._nodes is None:
            self._nodes = [type(node).__name__ for node in nodes_behind([loss])]
        self._habits.see_backward()
        original(tensors, *args, **kwargs)

    def _create_loader(self, original: Any, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._short_lived.pop(id(loader), None)
        if not self._training and is_in_a_loop():
            self._short_lived[id(loader)] = 0

    def _iterate(self, original: Any, loader: Any) -> Any:
        if isinstance(loader, OwnLoader):
            return original(loader)
        iterator = original(loader)
        if id(loader) in self._short_lived:
            self._short_lived[id(loader)] += 1
        if self._training and self._loader is not None:
            self._has_ended_an_epoch = True
            is_next = loader.dataset is self._loader.dataset and not self._steps_to_the_epochs_end()
            if is_next and self._first_epoch_steps is None:
                self._first_epoch_steps = len(self._losses) - 1
        if not self._training or self._loader is None:
            self._iterators.append((weakref.ref(iterator), loader))
        return iterator

    def end_step(self) -> int:
        """The number of steps so far. A loop before training, such as a first evaluation, counts only until then."""
        source = _probe.step_source()
        trains = source in ("optimizer", "explicit") or (source == "backward" and not self._has_optimizer)
        self._calls_before_training += not trains and not self._training
        if not trains and (self._training or self._has_optimizer or self._awaits_training):
            return 0
        if source != self._source:
            self._source = source
            del self._losses[:-1]
        if trains and not self._training:
            self._training, self._loader = True, None
            self._habits.restart()
        self._losses.append([])
        if self._loader is None and self._iterators:
            reading = [loader for iterator, loader in self._iterators if getattr(iterator(), "_num_yielded", 0) > 0]
            self._loader = reading[-1] if reading else self._iterators[-1][1]
            if self._training:
                self._epoch = next(it for it, loader in reversed(self._iterators) if loader is self._loader)
                self._iterators.clear()
        return len(self._losses) - 1

    def count_anew(self) -> None:
        del self._losses[:-1]

    def _steps_to_the_epochs_end(self) -> float | None:
        iterator = self._epoch and self._epoch()
        drawn = getattr(iterator, "_num_yielded", 0)
        try:
            return (len(self._loader) - drawn) * (len(self._losses) - 1) / drawn if drawn else None
        except (TypeError, NotImplementedError):
            return None

    def expects_pause(self, steps: float) -> bool:
        """Whether a rollout, an evaluation or the end of an epoch may come within so many steps."""
        if not self._training or self._has_ended_an_epoch:
            return False
        left = self._steps_to_the_epochs_end()
        return self._calls_before_training > 2 if left is None else left <= steps

    def has_just_begun_a_second_epoch(self, warmup_steps: int) -> bool:
        """Its steps may be unlike the first one's."""
        first = self._first_epoch_steps
        return first is not None and len(self._losses) - 1 < first + warmup_steps + _COMPARED_STEPS

    def latest_loss(self) -> float | None:
        return next((sum(map(float, step)) for step in self._losses[-2:] if step), None)

    def losses(self) -> list[float | str | None]:
        """JSON has no word for a loss that is not finite."""
        sums = [sum(float(loss) for loss in step) if step else None for step in self._losses[:-1]]
        return [loss if loss is None or math.isfinite(loss) else "not finite" for loss in sums]

    def facts(self) -> dict[str, Any]:
        made_anew = self._short_lived.get(id(self._loader)) == 1
        return {
            "training_ahead": not self._training and user_code.mentions_training(),
            "infers": self._source == "forward" and not self._has_optimizer,
            "can_fuse": self._can_fuse,
            "threads": torch.get_num_threads(),
            "tf32": precision.uses_tf32(),
            "operators": len(self._nodes or ()),
            "attention": next((found[1].lower() for found in map(_ATTENTION.search, self._nodes or ()) if found), ""),
            "infers_first": self._training and self._calls_before_training > 2,
            "steps_to_epoch_end": None if self._has_ended_an_epoch else self._steps_to_the_epochs_end(),
            "first_epoch_steps": self._first_epoch_steps,
            "habits": self._habits.facts(len(self._losses) - 1),
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
            "loader": None if self._loader is None else loader_facts(self._loader) | {"made_anew": made_anew},
        }
