"""Foretells a sampler's indices, so that workers can read ahead while the sampler itself is asked only when due.

A sampler that ran ahead would skip samples when a pass is cut short, and miss what the script tells it meanwhile.
"""

import contextlib
import copy
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import sys
from collections.abc import Iterator
from typing import Any

import torch

from torchpulse._recipe.loaders import file_state, fingerprint, generators, kinds, processes
from torchpulse._recipe.loaders.snapshot import Snapshot

# Their samplers keep all their state in attributes, and use the global generator only for their first index.
_KNOWN_PACKAGES = ("torch", "accelerate", "transformers")
_INNER_SAMPLERS = ("sampler", "batch_sampler")
_PATIENCE_S = 20
_END = object()


def is_known(sampler: Any) -> bool:
    if type(sampler) in (list, tuple, range):
        return True
    if kinds.package(type(sampler)) not in _KNOWN_PACKAGES or not hasattr(sampler, "__dict__"):
        return False
    return all(is_known(vars(sampler)[name]) for name in _INNER_SAMPLERS if vars(sampler).get(name) is not None)


def depends_on_reading_ahead(sampler: Any) -> bool:
    """Whether how far a pass has read it shapes the next pass."""
    order = getattr(sampler, "sampler", sampler)
    draws_as_it_goes = getattr(order, "replacement", False) and getattr(order, "generator", None) is not None
    return not is_known(sampler) or draws_as_it_goes


def obstacle(sampler: Any, dataset: Any) -> str | None:
    if is_known(sampler):
        return None
    # On a Mac the system's libraries are not safe to use in a forked process.
    if sys.platform != "linux":
        return "it has a sampler of the script's own, whose indices cannot be foreseen on this system"
    shared = Snapshot({"sampler": sampler}, left_out=[dataset]).shared
    return shared and f"{shared} is shared with another process or thread"


class Forecast:
    """Draws the first index, as `first`, and foretells the rest."""

    def __init__(self, sampler: Any, indices: Iterator[Any]) -> None:
        self._fork: _Fork | None = None
        if is_known(sampler):
            with generators.preserved([torch.default_generator]):
                self._upcoming = _quiet(_twin(sampler))
                next(self._upcoming, None)
            self.first = next(indices)
        else:
            self.first = next(indices)
            self._fork = _Fork(indices)
            self._upcoming = _receive(self._fork.pipe)

    def upcoming(self) -> Iterator[Any]:
        """The indices after the latest that was confirmed."""
        self._upcoming, branch = itertools.tee(self._upcoming)
        return branch

    def confirm(self, index: Any) -> bool:
        """Whether the sampler's next index is the one that was foretold."""
        expected = next(self._upcoming, _END)
        if type(index) is type(expected) is list and set(map(type, index + expected)) == {int}:
            return bool(index == expected)
        return expected is not _END and fingerprint.of(index) == fingerprint.of(expected) is not None


def _twin(sampler: Any) -> Any:
    twin = copy.copy(sampler)
    for name, value in getattr(sampler, "__dict__", {}).items():
        if name in _INNER_SAMPLERS and value is not None:
            vars(twin)[name] = _twin(value)
        elif isinstance(value, torch.Generator):
            vars(twin)[name] = torch.Generator(value.device).set_state(value.get_state())
    return twin


def _quiet(sampler: Any) -> Iterator[Any]:
    """A failure ends the forecast. The sampler itself will raise it when it is due."""
    with contextlib.suppress(Exception):
        yield from sampler


def _receive(pipe: Any) -> Iterator[Any]:
    with contextlib.suppress(Exception):
        while pipe.poll(_PATIENCE_S):
            yield pipe.recv()


class _Fork:
    """A copy of this process, in which the sampler runs ahead with a copy of whatever state it has."""

    def __init__(self, indices: Iterator[Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._parent = os.getpid()
        self.pipe, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_ahead, args=(indices, sender, random.getstate()), daemon=True)
        with sender, contextlib.suppress(OSError, AssertionError):  # no memory, or this is a daemon: no forecast
            self._process.start()

    def __del__(self) -> None:
        if os is not None and os.getpid() == self._parent and self._process.pid is not None:
            self._process.kill()
            self._process.join()


def _run_ahead(indices: Iterator[Any], sender: Any, random_state: Any) -> None:
    try:
        processes.leave_signals_to_the_script()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # It must not move a file's position, print, or speak to other ranks.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in set(file_state.open_descriptors()) - {nothing, sender.fileno()}:
            os.dup2(nothing, descriptor)
        random.setstate(random_state)  # Python seeds it anew in a child
        torch.set_num_threads(1)
        for index in indices:
            sender.send_bytes(pickle.dumps(index))
    finally:
        os._exit(0)
