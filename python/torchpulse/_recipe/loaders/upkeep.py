"""Keeps the starting and stopping of workers from costing more than they save. Forked ones cost next to nothing."""

import functools
import math
import time
import weakref
from multiprocessing.process import BaseProcess
from typing import Any

from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from torchpulse._guest import patch

# Stopping is taken to cost half as much as starting, which is measured.
_CYCLE_PER_START = 1.5
_HANDOVER_S = 0.001  # of one batch from a worker
# Workers that were to be kept and were not must wait so many times as long for their next chance.
_GROWING_DOUBT = 4
_FREE_REHEARSALS = 3
_RUN_PER_REHEARSAL = 20


def stop_promptly(iterator: Any) -> Any:
    """Spares the iterator PyTorch's wait of 5 s for each spawned worker that has long ended.

    A join with a timeout waits for a pipe to close. On a Mac the worker's manager of shared memory holds that open.
    """
    for worker in getattr(iterator, "_workers", ()):
        if getattr(getattr(worker, "_popen", None), "method", None) == "spawn":
            worker.join = functools.partial(_join, weakref.ref(worker))
    return iterator


def end_promptly() -> None:
    """As the script ends, PyTorch waits 5 s for each persistent worker that feeds pinned memory, one after another."""
    if hasattr(_MultiProcessingDataLoaderIter, "_clean_up_worker"):
        patch.permanent.set(_MultiProcessingDataLoaderIter, "_clean_up_worker", staticmethod(_terminate))


def _terminate(worker: Any) -> None:
    if worker.is_alive():
        worker.terminate()


def _join(reference: Any, timeout: float | None = None) -> None:
    worker = reference()
    if timeout is None:
        return BaseProcess.join(worker)
    deadline = time.monotonic() + timeout
    while worker.is_alive() and time.monotonic() < deadline:
        time.sleep(0.005)


class _Process:
    """What the loaders of this process have shown so far."""

    cycle_s: float | None = None  # to start and to stop workers
    passes: dict[tuple[str, int | None], list[float]] = {}  # batches of the last two, by dataset class and length
    rehearsals = 0
    next_rehearsal_at = 0.0


def note_start(seconds: float) -> None:
    _Process.cycle_s = _CYCLE_PER_START * seconds


def may_rehearse() -> bool:
    return _Process.rehearsals < _FREE_REHEARSALS or time.monotonic() >= _Process.next_rehearsal_at


def note_rehearsal(seconds: float) -> None:
    _Process.rehearsals += 1
    _Process.next_rehearsal_at = time.monotonic() + _RUN_PER_REHEARSAL * seconds


class Account:
    """Whether new workers would pay for one loader. The first of a process start anyway, and show their cost."""

    def __init__(self, dataset_class: str, workers: int, persistent: bool) -> None:
        self._dataset_class = dataset_class
        self._workers = workers
        self._persistent = persistent
        self._forgone_s = 0.0  # by the passes that have had none since the last start
        self._doubt = 1
        self._length = math.inf
        self._passes = [math.inf]
        self.expected = math.inf  # batches in this pass

    def begin_pass(self, length: int | None) -> None:
        """A script that has left two passes early will probably do so again."""
        self._length = length or math.inf
        self._passes = _Process.passes.setdefault((self._dataset_class, length), [self._length])
        self.expected = max(self._passes)
        self._passes[:] = [self._passes[-1], 0]

    def note_batches(self, drawn: int) -> None:
        self._passes[-1] = drawn
        if drawn > self.expected:
            self.expected = self._length

    def approves_start(self, batch_s: float, drawn: int) -> bool:
        if _Process.cycle_s is not None:
            gain_s = batch_s * (1 - 1 / max(self._workers, 2)) - _HANDOVER_S
            saving_s = gain_s * max(self.expected - drawn, 0) if gain_s > 0 else 0.0
            self._forgone_s += saving_s
            # Kept workers also serve later passes, of which there may be as many as there have been.
            pays_later = self._persistent and self._forgone_s >= self._doubt * _Process.cycle_s
            if saving_s < _Process.cycle_s and not pays_later:
                return False
        self._forgone_s = 0.0
        self._doubt *= _GROWING_DOUBT
        return True
