"""Sets the workers and the batch size of the script's DataLoaders."""

import multiprocessing
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from torchpulse._guest import guard, main_guard, patch
from torchpulse._recipe import dataset_state
from torchpulse._recipe.warnings import warn

_WORKER_SETTINGS = {"num_workers", "persistent_workers", "prefetch_factor", "pin_memory"}
_REHEARSAL_TIMEOUT_S = 120


class Rehearsal:
    """Fetches one batch of a loader in a worker, where a failure or a change to the dataset harms nothing."""

    def __init__(self, loader: Any) -> None:
        self.dataset, self.collate_fn = loader.dataset, loader.collate_fn
        self._size = None if loader.batch_sampler is None else loader.batch_size or 2

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> tuple[str | None, Any]:
        before = dataset_state.snapshot(self)
        fetcher = _MapDatasetFetcher(self.dataset, self._size is not None, self.collate_fn, False)
        batch = fetcher.fetch(list(range(min(self._size, len(self.dataset)))) if self._size else 0)
        return dataset_state.first_change(before, dataset_state.snapshot(self)), batch

    def hazard(self, start_iterating: Any) -> str | None:
        # With a generator of its own it draws nothing from the script's random stream.
        loader = DataLoader(self, None, num_workers=1, timeout=_REHEARSAL_TIMEOUT_S, generator=torch.Generator())
        try:
            with guard.muted():
                [(changed, _)] = start_iterating(loader)
        except Exception as error:
            return f"a batch failed in a worker: {(str(error).strip().splitlines() or [repr(error)])[-1]}"
        return f"{changed} changes as samples are read" if changed else None


def _workers_would_train() -> bool:
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method != "fork" and main_guard.is_missing()


class _StartWorker:
    def __init__(self, scripts_own: Any) -> None:
        self._scripts_own = scripts_own

    def __call__(self, worker: int) -> None:
        info = get_worker_info()
        dataset_state.reseed(info.dataset, info.seed)
        if self._scripts_own:
            self._scripts_own(worker)


def _no_check() -> None:
    pass


class _Workers:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        # For the loaders that are set up: if we made the workers persist, what the dataset held as they started.
        self._loaders: weakref.WeakKeyDictionary[Any, dict[str, Any] | None] = weakref.WeakKeyDictionary()
        # The hazard of each kind of loader. The kind that tune has run with workers has none.
        self._rehearsed: dict[str, str | None] = {settings.get("tested_loader", ""): None}

    def iterate(self, original: Any, loader: Any) -> Any:
        if getattr(multiprocessing.current_process(), "_inheriting", False) or get_worker_info():
            return original(loader)  # in a worker, or on the way to becoming one
        if loader not in self._loaders:
            self._loaders[loader] = None
            self._set_up(loader, original)
        if (before := self._loaders[loader]) is not None:
            self._loaders[loader] = now = dataset_state.snapshot(loader)
            # New workers for a dataset that has changed, as by set_epoch(), and for a second pass beside the first.
            running = loader._iterator
            if now != before or (running is not None and running._num_yielded < len(loader)):
                loader._iterator = None
        return original(loader)

    def _hazard(self, loader: Any, start_iterating: Any) -> str | None:
        if found := dataset_state.hazard(loader):
            return found
        if _workers_would_train():
            return 'each would run the script again; put the training under `if __name__ == "__main__":`'
        kind = dataset_state.kind(loader)
        if kind not in self._rehearsed:
            self._rehearsed[kind] = Rehearsal(loader).hazard(start_iterating)
        return self._rehearsed[kind]

    def _set_up(self, loader: Any, start_iterating: Any) -> None:
        settings = self._settings
        iterable = isinstance(loader.dataset, IterableDataset)
        workers = settings.get("num_workers", loader.num_workers)
        if workers != loader.num_workers and (iterable or loader.num_workers == 0):
            if hazard := self._hazard(loader, start_iterating):
                warn(f"The loader of {type(loader.dataset).__name__} keeps its workers as they are: {hazard}.")
                return
            loader.worker_init_fn = _StartWorker(loader.worker_init_fn)
        persist = settings.get("persistent_workers", loader.persistent_workers)
        if persist and not loader.persistent_workers:
            persist = workers > 0 and not iterable and hasattr(loader._index_sampler, "__len__")
            self._loaders[loader] = {} if persist else None
        vars(loader).update(num_workers=workers, persistent_workers=persist and workers > 0)
        loader.prefetch_factor = settings.get("prefetch_factor", loader.prefetch_factor or 2) if workers else None
        # PyTorch warns of more workers than cores, but this number was measured.
        loader.check_worker_number_rationality = _no_check
        if workers == 0:
            loader.timeout = 0
        elif "pin_memory" in settings:
            loader.pin_memory = settings["pin_memory"] and torch.cuda.is_available()


def _set_batch_size(size: int, replaces: int | None) -> None:
    def init(original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        given = args[1] if len(args) > 1 else kwargs.get("batch_size")
        if given is not None and replaces in (None, given) and kwargs.get("batch_sampler") is None:
            if len(args) > 1:
                args = (args[0], size, *args[2:])
            else:
                kwargs["batch_size"] = size
        original(loader, *args, **kwargs)

    patch.permanent.wrap(DataLoader, "__init__", init)


def configure(settings: dict[str, Any]) -> None:
    if "batch_size" in settings:
        _set_batch_size(settings["batch_size"], settings.get("batch_replaces"))
    if _WORKER_SETTINGS & settings.keys():
        patch.permanent.wrap(DataLoader, "__iter__", _Workers(settings).iterate)
