"""Sets the workers of the script's DataLoaders. No setting may repeat, skip or outdate a sample."""

import multiprocessing
import weakref
from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from torchpulse._guest import patch
from torchpulse._recipe import status
from torchpulse._recipe.loaders import upkeep
from torchpulse._recipe.loaders.added_workers import AddedCount, AddedWorkers
from torchpulse._recipe.loaders.own_workers import OwnWorkers
from torchpulse._recipe.loaders.processes import OwnLoader

_NO_WORKERS = "the script read no DataLoader that has workers"
SETTINGS = {
    "num_workers": "the script read no DataLoader in PyTorch's own way",
    "prefetch_factor": _NO_WORKERS,
    "persistent_workers": _NO_WORKERS,
    "pin_memory": "the script read no DataLoader that has workers and a CUDA device to feed",
}


class _Loaders:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = {name: settings[name] for name in SETTINGS if name in settings}
        self._known: weakref.WeakKeyDictionary[Any, AddedWorkers | OwnWorkers | None] = weakref.WeakKeyDictionary()
        self._entered: set[int] = set()  # the loaders whose __iter__ is running

    def iterate(self, original: Any, loader: Any) -> Any:
        workers = self._workers_of(loader)
        self._entered.add(id(loader))
        try:
            if isinstance(workers, OwnWorkers):
                return workers.iterate(original, loader)
            return original(loader)
        finally:
            self._entered.discard(id(loader))
            if isinstance(workers, AddedWorkers):
                loader._iterator = None  # they are kept apart from any iterator

    def make_iterator(self, original: Any, loader: Any) -> Any:
        """A subclass may come here without passing through DataLoader.__iter__."""
        workers = self._workers_of(loader)
        if isinstance(workers, AddedWorkers) and not workers.gave_up:
            return workers.iterator(loader)
        if isinstance(workers, OwnWorkers) and id(loader) not in self._entered:
            return upkeep.stop_promptly(workers.iterate(original, loader))
        return upkeep.stop_promptly(original(loader))

    def _workers_of(self, loader: Any) -> AddedWorkers | OwnWorkers | None:
        is_worker = getattr(multiprocessing.current_process(), "_inheriting", False) or get_worker_info()
        if isinstance(loader, OwnLoader):
            return None
        if is_worker or type(loader).__hash__ is None:
            _take_back_added(loader)
            return None
        known = self._known.get(loader)
        was_overruled = isinstance(known, AddedWorkers) and loader.num_workers > 0
        if loader not in self._known or (was_overruled and not isinstance(loader.num_workers, AddedCount)):
            self._known[loader] = self._adopt(loader)
        return self._known[loader]

    def _adopt(self, loader: Any) -> AddedWorkers | OwnWorkers | None:
        _take_back_added(loader)
        if type(loader)._get_iterator is not DataLoader._get_iterator:
            status.declined(self._settings, f"{type(loader).__name__} makes its iterators in a way of its own")
            return None
        if loader.num_workers > 0:
            return OwnWorkers(loader, self._settings)
        if self._settings.get("num_workers", 0) > 0:
            return AddedWorkers(loader, self._settings)
        status.used("num_workers")
        return None


def _take_back_added(loader: Any) -> None:
    if isinstance(loader.num_workers, AddedCount):
        vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False)


def configure(settings: dict[str, Any]) -> None:
    loaders = _Loaders(settings)
    upkeep.end_promptly()
    patch.permanent.wrap(DataLoader, "__iter__", loaders.iterate)
    patch.permanent.wrap(DataLoader, "_get_iterator", loaders.make_iterator)
