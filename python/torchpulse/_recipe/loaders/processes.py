"""Keeps the processes that a recipe starts from showing in a script that has asked for none."""

import functools
import math
import os
import queue
import selectors
import signal
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

_TIMEOUT_S, _CHECK_GAP_S = 120, 0.25
# A terminal or a scheduler sends these to every process of a job.
_JOB_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def leave_signals_to_the_script(_worker: int = 0) -> None:
    """In a copy of the process, the script's handler could save a checkpoint of weights that are long out of date."""
    for number in _JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class OwnLoader(DataLoader):  # type: ignore[misc]
    """A loader of torchpulse's, whose dataset does one task in a worker for each item of `tasks`."""

    def __init__(self, performer: Any, tasks: Any, workers: int, **options: Any) -> None:
        # With a generator of its own it draws nothing from the script's random stream.
        options |= {"collate_fn": _unchanged, "generator": torch.Generator(), "timeout": _TIMEOUT_S}
        options |= {"worker_init_fn": leave_signals_to_the_script}
        super().__init__(performer, batch_size=None, sampler=tasks, num_workers=workers, **options)

    def check_worker_number_rationality(self) -> None:
        """PyTorch warns of more workers than cores, but this number was measured."""

    def _get_iterator(self) -> Any:
        iterator = super()._get_iterator()
        iterator.__class__ = _Contained
        iterator.stop_watching()
        _give_up_on_half_a_batch(iterator._worker_result_queue._reader, iterator._workers)
        return iterator


def _give_up_on_half_a_batch(reader: Any, workers: list[Any]) -> None:
    """A queue's timeout ends with a message's first byte, so it would wait for ever for the rest of a dead worker's."""
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
    for descriptor in (reader.fileno(), *(worker.sentinel for worker in workers)):
        selector.register(descriptor, selectors.EVENT_READ)

    def read(descriptor: int, size: int) -> bytes:
        if all(key.fd != descriptor for key, _ in selector.select()):
            raise queue.Empty
        return os.read(descriptor, size)

    reader._recv = functools.partial(type(reader)._recv, weakref.proxy(reader), read=read)


class _Contained(_MultiProcessingDataLoaderIter):  # type: ignore[misc]
    """PyTorch raises a worker's death wherever the script happens to be. This raises it only in a wait for workers."""

    def stop_watching(self) -> None:
        self._worker_pids_set = False
        signal_handling._remove_worker_pids(id(self))

    def _try_get_data(self, timeout: float = _TIMEOUT_S) -> Any:
        signal_handling._set_worker_pids(id(self), tuple(worker.pid for worker in self._workers))
        try:
            # PyTorch is told only of a worker that fails, and would wait the whole time for one that has just left.
            for _ in range(math.ceil(timeout / _CHECK_GAP_S)):
                if not all(worker.is_alive() for worker in self._workers):
                    raise RuntimeError("a worker has ended")
                if (outcome := super()._try_get_data(_CHECK_GAP_S))[0]:
                    return outcome
            return False, None
        finally:
            self.stop_watching()


def _unchanged(reply: Any) -> Any:
    return reply
