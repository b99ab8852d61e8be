"""Changes the workers of a loader that has some, where a rehearsal shows that their number and age do not matter."""

import multiprocessing
import time
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from torchpulse._guest import guard, patch
from torchpulse._recipe import status
from torchpulse._recipe.loaders import fetching, forecast, generators, upkeep
from torchpulse._recipe.loaders.fetching import Source
from torchpulse._recipe.loaders.persistence import Baseline
from torchpulse._recipe.loaders.processes import OwnLoader
from torchpulse._recipe.loaders.snapshot import Snapshot
from torchpulse._recorder import describe

_OPTIONS = ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory")


class _Findings(NamedTuple):
    problem: str | None = None  # why the samples depend on how the workers are arranged
    set_up: str | None = None  # the label of what a new worker sets up for itself
    streams: Any = None  # for each generator that is drawn from, a number that stands for its state


class _Rehearsal:
    """Reads some batches in a worker that is set up as the script's are. What changes there harms nothing."""

    def __init__(self, loader: Any) -> None:
        self._source = Source(loader)
        self._start = loader.worker_init_fn
        self._size = loader.batch_size or 2

    def batch(self, number: int) -> Any:
        count = len(self._source.dataset)
        if not self._source.is_batched:
            return number % count
        return [(number * self._size + offset) % count for offset in range(self._size)]

    def __getitem__(self, _: int) -> _Findings:
        source = self._source
        source.enter_worker()
        untouched = source.snapshot(worker_init_fn=self._start)
        if self._start is not None:
            self._start(get_worker_info().id)
        source.fetch(self.batch(0))
        set_up = untouched.everything.any_change()
        snapshot = source.snapshot()
        before = {label: generators.seed_from(generator) for label, generator in snapshot.generators.items()}
        source.fetch(self.batch(1))
        if changed := snapshot.own.any_change():
            return _Findings(f"{changed} changes as samples are read")
        streams = {
            label: old for label, old in before.items() if generators.seed_from(snapshot.generators[label]) != old
        }
        return _Findings(source.hidden_state(self.batch(1), snapshot), set_up, streams)


def _rehearse(loader: Any) -> _Findings:
    if describe.start_method(loader.multiprocessing_context) != "fork" and not upkeep.may_rehearse():
        return _Findings("the dataset keeps changing, and to check it in new workers each time would take too long")
    began = time.monotonic()
    try:
        with guard.muted():
            stage = OwnLoader(_Rehearsal(loader), [0, 1], 2, multiprocessing_context=loader.multiprocessing_context)
            first, second = stage
    except Exception as error:
        guard.raise_if_the_scripts(error)
        return _Findings(f"a rehearsal in a worker failed with {(str(error).strip().splitlines() or [''])[-1][:200]}")
    upkeep.note_rehearsal(time.monotonic() - began)
    if first.problem or second.problem:
        return _Findings(first.problem or second.problem)
    repeated = [label for label, stream in first.streams.items() if second.streams.get(label) == stream]
    return _Findings(f"every worker draws the same numbers from {repeated[0]}") if repeated else first


class _Sentinel:
    """The worker_init_fn of workers that are to be kept. It tells if reading has changed one's copy of the dataset."""

    def __init__(self, loader: Any) -> None:
        self.has_changed = multiprocessing.RawValue("b", 0)
        self._source = Source(loader)
        self._start = loader.worker_init_fn

    def __call__(self, worker: int) -> None:
        if self._start is not None:
            self._start(worker)
        patrol = self._source.snapshot().own

        def fetch(original: Any, *args: Any) -> Any:
            batch = original(*args)
            if not self.has_changed.value and (patrol.near_change() or patrol.far_change()):
                self.has_changed.value = 1
            return batch

        patch.permanent.wrap(_MapDatasetFetcher, "fetch", fetch)


class _Reusable(_MultiProcessingDataLoaderIter):  # type: ignore[misc]
    """PyTorch restarts a persistent iterator for the next pass, also under the hands of one that still reads it."""

    is_exhausted = False

    def _next_data(self) -> Any:
        try:
            return super()._next_data()
        except StopIteration:
            self.is_exhausted = True
            raise


class OwnWorkers:
    """What lasts from one pass over a loader to the next."""

    def __init__(self, loader: Any, settings: dict[str, Any]) -> None:
        self._own = {name: getattr(loader, name) for name in (*_OPTIONS, "timeout")}
        self._asked = list(settings)
        self._changes = {name: value for name, value in settings.items() if value != self._own[name]}
        self._name = type(loader.dataset).__name__
        self._rehearsed: Snapshot | None = None
        self._baseline: Baseline | None = None
        self._sentinel: _Sentinel | None = None
        if self._changes.get("pin_memory") and not torch.cuda.is_available():
            self._decline(["pin_memory"], "there is no CUDA device")
        if isinstance(loader.dataset, IterableDataset):
            self._decline(_OPTIONS[:3], "the samples of an IterableDataset can depend on its workers")
        if forecast.depends_on_reading_ahead(loader._index_sampler):
            self._decline(_OPTIONS[:2], "its sampler would be read further ahead or less far, and could skip samples")
        if self._changes.get("num_workers") == 0 and loader.worker_init_fn is not None:
            self._decline(["num_workers"], "its worker_init_fn would not run")

    def iterate(self, original: Any, loader: Any) -> Any:
        keeps_own_workers = self._own["persistent_workers"] and loader._iterator is not None
        if keeps_own_workers:
            return original(loader)
        if self._sentinel is not None and self._sentinel.has_changed.value:
            self._decline(["persistent_workers"], "the dataset changes as samples are read")
        elif self._can_reuse(loader):
            loader._iterator.is_exhausted = False
            # New workers would have drawn a seed, and the shuffle that follows must be the same.
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
            return original(loader)
        self._vet(loader)
        self._arrange(loader)
        if self._changes.get("persistent_workers") and loader.num_workers > 0:
            return self._start_reusable(original, loader)
        return original(loader)

    def _start_reusable(self, original: Any, loader: Any) -> Any:
        self._sentinel = _Sentinel(loader)
        scripts_own = loader.worker_init_fn
        loader.worker_init_fn = self._sentinel
        try:
            iterator = original(loader)
        finally:
            loader.worker_init_fn = scripts_own
        if type(iterator) is _MultiProcessingDataLoaderIter:
            iterator.__class__ = _Reusable
        return iterator

    def _can_reuse(self, loader: Any) -> bool:
        is_free = getattr(loader._iterator, "is_exhausted", False)
        with guard.muted():
            return is_free and self._baseline is not None and self._baseline.holds(Source(loader))

    def _decline(self, names: Any, reason: str) -> None:
        declined = [name for name in names if self._changes.pop(name, None) is not None]
        self._asked = [name for name in self._asked if name not in declined]
        status.declined(declined, f"in the loader of {self._name}, {reason}")

    def _vet(self, loader: Any) -> None:
        """Drops the changes that are not safe for the dataset as it is now."""
        self._baseline = None
        if not self._changes.keys() & {"num_workers", "persistent_workers"}:
            return
        source = Source(loader)
        with guard.muted():
            if self._rehearsed is None or self._rehearsed.everything.any_change():
                self._rehearsed = source.snapshot(worker_init_fn=loader.worker_init_fn)
                self._judge(loader, self._rehearsed)
        ends_workers = self._changes.get("num_workers") == 0
        if not ends_workers and not self._changes.get("persistent_workers"):
            return
        index = _Rehearsal(loader).batch(0)
        if ends_workers and source.fixed_batch(index, self._rehearsed) is None:
            self._decline(["num_workers"], "a batch cannot be made outside a worker")
        if self._changes.get("persistent_workers"):
            with guard.muted():
                self._baseline = Baseline(source, self._rehearsed, index)
            if self._baseline.obstacle:
                self._decline(["persistent_workers"], self._baseline.obstacle)
                self._baseline = None

    def _judge(self, loader: Any, snapshot: Snapshot) -> None:
        if loader.multiprocessing_context is None and (obstacle := fetching.plain_obstacle(loader)):
            findings = _Findings(obstacle)
        else:
            findings = _Findings(snapshot.hazard) if snapshot.hazard else _rehearse(loader)
        if findings.problem:
            self._decline(["num_workers", "persistent_workers"], findings.problem)
        elif findings.set_up and self._changes.get("persistent_workers"):
            self._decline(["persistent_workers"], f"each new worker sets {findings.set_up} up afresh")

    def _arrange(self, loader: Any) -> None:
        options = self._own | self._changes
        if options["num_workers"] == 0:
            options |= {"prefetch_factor": None, "persistent_workers": False, "timeout": 0}
        vars(loader).update(options, _iterator=None)
        if "num_workers" in self._changes:
            # PyTorch warns of more workers than cores, but this number was measured.
            loader.check_worker_number_rationality = type(None)  # does nothing, and pickles without us
        status.used(*self._asked)
