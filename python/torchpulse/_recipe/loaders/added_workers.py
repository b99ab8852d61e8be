"""Gives workers to a loader that has none, without changing what it yields.

The script gets PyTorch's single-process iterator, which asks the sampler for each index when it is due. Workers read
ahead on a forecast. A worker's batch is served only if the forecast was right, reading it changed no state, and the
script has changed none since the workers started. Otherwise the batch is read here, as it would have been anyway.
"""

import functools
import itertools
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from torchpulse._guest import guard
from torchpulse._recipe import status
from torchpulse._recipe.loaders import fetching, fingerprint, forecast, generators, upkeep
from torchpulse._recipe.loaders.fetching import Source
from torchpulse._recipe.loaders.file_state import FileState
from torchpulse._recipe.loaders.persistence import Baseline
from torchpulse._recipe.loaders.pool import Pool, Reply
from torchpulse._recipe.loaders.snapshot import Snapshot
from torchpulse._recorder import describe

# Opening a file on first use disturbs the workers once, and a cursor in every batch.
_MOST_DISTURBANCES = 3
_BATCHES_TO_FORGIVE = 200
_NO_WORKERS: dict[str, Any] = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False}


class AddedCount(int):
    """A loader's `num_workers` while the recipe provides them. A loader that is copied from it has none of its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (0,)


class AddedWorkers:
    """What lasts from one pass over a loader to the next."""

    def __init__(self, loader: Any, settings: dict[str, Any]) -> None:
        self._loader = weakref.ref(loader)
        self._name = type(loader.dataset).__name__
        self._own_pinning = loader.pin_memory
        self._disturbances = 0
        self._options = {
            "num_workers": AddedCount(settings["num_workers"]),
            "prefetch_factor": settings.get("prefetch_factor", 2),
            "persistent_workers": settings.get("persistent_workers", False),
        }
        self.account = upkeep.Account(self._name, settings["num_workers"], self._options["persistent_workers"])
        self.settings = settings
        self.gave_up = False
        self.kept: tuple[Pool, Baseline] | None = None
        self.reader: weakref.ref[_Pass] | None = None  # the pass that the kept workers are busy with
        obstacle = fetching.plain_obstacle(loader) or forecast.obstacle(loader._index_sampler, loader.dataset)
        if obstacle:
            self.give_up(obstacle)
            return
        vars(loader).update(self._options)
        if "pin_memory" in settings:
            loader.pin_memory = settings["pin_memory"] and torch.cuda.is_available()

    def iterator(self, loader: Any) -> Any:
        return _Iterator(loader, self)

    def decline(self, names: Any, reason: str) -> None:
        status.declined(names, f"in the loader of {self._name}, {reason}")

    def give_up(self, reason: str) -> None:
        self.gave_up = True
        self.kept = None
        self.decline(self.settings, reason)
        self._show(_NO_WORKERS | {"pin_memory": self._own_pinning})

    def approve_start(self, batch_s: float, drawn: int) -> bool:
        """`batch_s` is what a batch takes without workers, and `drawn` how many of them this pass has had."""
        if fetching.forks():
            return True
        pays = self.account.approves_start(batch_s, drawn)
        if not pays:
            self.decline(self.settings, "starting new workers would take longer than they save in a pass")
        self._show(self._options if pays else _NO_WORKERS)
        return pays

    def _show(self, options: dict[str, Any]) -> None:
        loader = self._loader()
        if loader is not None and not options.items() <= vars(loader).items():
            vars(loader).update(options)
            describe.loader_again(loader)

    def disturb(self, reason: str) -> None:
        self.kept = None
        self._disturbances += 1
        if self._disturbances >= _MOST_DISTURBANCES:
            self.give_up(reason)

    def forgive(self) -> None:
        self._disturbances = 0


def _length(sampler: Any) -> int | None:
    """A sampler that is not known is the script's own, and is never asked."""
    try:
        return len(sampler) if forecast.is_known(sampler) and not fetching.forks() else None
    except (TypeError, NotImplementedError):
        return None


class _Iterator(_SingleProcessDataLoaderIter):  # type: ignore[misc]
    # The base class refuses a loader that says it has workers.
    _num_workers = property(lambda self: 0, lambda self, count: None)

    def __init__(self, loader: Any, workers: AddedWorkers) -> None:
        # Through C, since Python 3.11 goes past the probe's hook when one Python function calls another.
        functools.partial(super().__init__, loader)()
        self._added = workers
        self._dataset_fetcher = _Pass(loader, workers, self._pin_memory, self._base_seed)

    def _reset(self, loader: Any, *args: Any, **kwargs: Any) -> None:
        super()._reset(loader, *args, **kwargs)
        self._dataset_fetcher = _Pass(loader, self._added, self._pin_memory, self._base_seed)

    def _next_index(self) -> Any:
        return self._dataset_fetcher.next_index(self._index_sampler, self._sampler_iter)


class _Pass:
    def __init__(self, loader: Any, workers: AddedWorkers, pin: bool, seed: int) -> None:
        self._loader = loader  # kept alive, so that the run can describe it again
        self._source = Source(loader)
        self._workers = workers
        self._pin = pin
        self._seed = seed
        self._process = os.getpid()
        self._forecast: forecast.Forecast | None = None
        self._pool: Pool | None = None
        self._drawn = 0
        self._served = 0  # by the present pool
        self._alone_until = 0.0  # workers would not pay, unless the pass has more batches than this

    def next_index(self, sampler: Any, indices: Iterator[Any]) -> Any:
        self._drawn += 1
        if self._drawn == 1:
            self._workers.account.begin_pass(_length(sampler))
        self._workers.account.note_batches(self._drawn)
        try:
            if self._drawn == 1 and not self._workers.gave_up:
                self._forecast = forecast.Forecast(sampler, indices)
                return self._forecast.first
            index = next(indices)
        except StopIteration:
            if self._pool is not None:
                self._workers.forgive()
            self._pool = self._forecast = None
            raise
        if self._forecast is not None and not self._workers.gave_up and not self._forecast.confirm(index):
            self._workers.give_up("the sampler's indices depend on what happens during the pass")
        return index

    def fetch(self, index: Any) -> Any:
        if self._workers.gave_up or self._forecast is None or os.getpid() != self._process:
            self._pool = self._forecast = None
            return self._source.fetch(index)
        if self._drawn <= self._alone_until:
            return self._source.fetch(index)
        if self._pool is not None:
            self._check_script()
        elif self._drawn == 1:
            self._resume_kept_workers(index)
        if self._pool is not None:
            reply = self._ask()
            if reply.problem is None:
                return reply.batch
        return self._source.fetch(index) if self._workers.gave_up else self._hand_over(index)

    def is_reading(self) -> bool:
        return self._pool is not None

    def _check_script(self) -> None:
        assert self._pool is not None
        patrol = self._pool.snapshot.everything
        near = patrol.near_change()
        far = None if near else patrol.far_change()
        if near or far:
            self._drop_workers(f"{near or far} changes during a pass, which workers would not see", bool(far))

    def _drop_workers(self, reason: str, lasting: bool) -> None:
        self._pool = None
        if lasting:
            self._workers.give_up(reason)
        else:
            self._workers.disturb(reason)

    def _ask(self, indices: Any = None) -> Reply:
        """The next batch, after the workers have been set to `indices` if those are given."""
        assert self._pool is not None
        try:
            if indices is not None:
                self._pool.begin(indices, self._seed - self._drawn)
            reply = self._pool.receive()
        except Exception as error:
            guard.raise_if_the_scripts(error)
            reply = Reply(problem=f"the workers failed with {status.error_text(error)}", lasting=True)
        if reply.problem is not None:
            self._drop_workers(reply.problem, reply.lasting)
            return reply
        self._served += 1
        if self._served == _BATCHES_TO_FORGIVE:
            self._workers.forgive()
        return reply

    def _read_ahead(self, first: list[Any]) -> None:
        """Without a `first` batch, the workers go on from the one that they have read."""
        assert self._pool is not None and self._forecast is not None
        try:
            if first:
                self._pool.begin(itertools.chain(first, self._forecast.upcoming()), self._seed - self._drawn)
            else:
                self._pool.go_on(self._forecast.upcoming())
        except Exception as error:
            guard.raise_if_the_scripts(error)
            self._drop_workers(f"the workers failed with {status.error_text(error)}", True)

    def _resume_kept_workers(self, index: Any) -> None:
        workers = self._workers
        reader = workers.reader and workers.reader()
        kept, workers.kept = workers.kept, None
        if kept is None or (reader and reader.is_reading()) or not kept[1].holds(self._source):
            return
        workers.kept = kept
        workers.reader = weakref.ref(self)
        self._pool = kept[0]
        self._read_ahead([index])

    def _hand_over(self, index: Any) -> Any:
        """Reads a batch here, which lets the dataset set itself up. Workers take over once that changes nothing."""
        snapshot = self._source.snapshot()
        known = list(snapshot.generators.values())
        before = list(map(generators.state, known))
        with FileState() as files:
            began = time.monotonic()
            batch = self._source.fetch(index)
            batch_s = time.monotonic() - began
        if snapshot.hazard or fingerprint.of(index) is None:
            self._workers.give_up(snapshot.hazard or "the sampler's indices cannot be sent to a worker")
            return batch
        changed = snapshot.own.any_change() or files.changed
        cache = None if changed else snapshot.everything.any_change()
        if cache:
            snapshot = self._source.snapshot()
        if changed or snapshot.hazard:
            self._workers.disturb(snapshot.hazard or f"{changed} changes as samples are read")
            return batch
        if not self._workers.approve_start(batch_s, self._drawn):
            self._alone_until = self._workers.account.expected
            return batch
        after = list(map(generators.state, known))
        # New workers must draw what kept ones would, so that a pass which the script seeds alike is alike.
        generators.restore_all(known, before)
        reply = self._start_workers(index, snapshot, cache if after != before else None)
        if reply.problem is None:
            return reply.batch
        generators.restore_all(known, after)
        return batch

    def _start_workers(self, index: Any, snapshot: Snapshot, cache: str | None) -> Reply:
        """`cache` is what a library has changed as this batch was read here, if that also drew random numbers."""
        settings = self._workers.settings
        self._served = 0
        began = time.monotonic()
        self._pool = Pool(
            self._source, snapshot, settings["num_workers"], settings.get("prefetch_factor", 2), self._pin
        )
        # By itself: nothing is read ahead until a worker has shown that reading a batch again does no harm.
        reply = self._ask([index])
        upkeep.note_start(time.monotonic() - began)
        if reply.problem is None and cache and not reply.drawn_from:
            reason = f"{cache} keeps random numbers, which each worker would draw anew"
            self._drop_workers(reason, True)
            return Reply(problem=reason)
        if reply.problem is None:
            self._read_ahead([])
        if self._pool is None:
            return reply
        status.used("num_workers", "prefetch_factor")
        if self._pin == settings.get("pin_memory"):
            status.used("pin_memory")
        if settings.get("persistent_workers"):
            self._keep_workers(self._pool, index)
        else:
            status.used("persistent_workers")
        return reply

    def _keep_workers(self, pool: Pool, index: Any) -> None:
        baseline = Baseline(self._source, pool.snapshot, index)
        if baseline.obstacle:
            self._workers.decline(["persistent_workers"], baseline.obstacle)
            return
        self._workers.kept = (pool, baseline)
        self._workers.reader = weakref.ref(self)
        status.used("persistent_workers")
