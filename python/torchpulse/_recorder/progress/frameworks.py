"""The loops of Trainer and Lightning, from the state that they keep."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from torchpulse._recorder.progress.position import Level, Limit, Position
from torchpulse._recorder.progress.values import attribute

Reader = Callable[[Any, Position], None]


def reader_for(code: CodeType) -> Reader | None:
    """For the method that runs a framework's loop. The reader takes its `self`, and adds to the position."""
    if code.co_name == "_inner_training_loop" and code.co_filename.endswith("/transformers/trainer.py"):
        return _read_trainer
    if code.co_name == "run" and code.co_filename.endswith(
        ("/lightning/pytorch/loops/fit_loop.py", "/pytorch_lightning/loops/fit_loop.py")
    ):
        return _read_lightning
    return None


def _count(holder: Any, path: str) -> int | None:
    """Frameworks say "no limit" with None, -1 or infinity."""
    value = attribute(holder, path)
    return value if type(value) is int and value >= 0 else None


def _may_stop_early(callbacks: Any) -> bool:
    names = [type(callback).__name__ for callback in callbacks] if type(callbacks) is list else []
    return any(word in name for name in names for word in ("Stop", "Timer", "Pruning"))


def _read_trainer(trainer: Any, position: Position) -> None:
    position.levels.append(Level("trainer", _count(trainer, "state.max_steps"), _count(trainer, "state.global_step")))
    position.other_exits |= _may_stop_early(attribute(trainer, "callback_handler.callbacks"))


def _read_lightning(loop: Any, position: Position) -> None:
    first = len(position.levels)
    epochs, batches = _count(loop, "max_epochs"), _count(loop, "max_batches")
    group = _count(loop, "trainer.accumulate_grad_batches") or 1
    begun = _count(loop, "epoch_loop.batch_progress.current.ready") or 1
    epoch = _count(loop, "epoch_progress.current.processed")
    position.levels.append(Level("epochs", epochs, epoch, endless=epochs is None, repeats=True))
    position.levels.append(Level("batches", batches and -(-batches // group), (begun - 1) // group))
    if (most := _count(loop, "epoch_loop.max_steps")) is not None:
        automatic = _count(loop, "epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed")
        manual = _count(loop, "epoch_loop.manual_optimization.optim_step_progress.total.completed")
        position.limits.append(Limit("max_steps", automatic or manual or 0, most, True, range(first, first + 2)))
    position.other_exits |= _may_stop_early(attribute(loop, "trainer.callbacks"))
