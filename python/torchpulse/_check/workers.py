"""Finds what keeps worker processes from running on a Mac. There they are spawned, not forked: each imports the script
anew, and gets its work by pickle. Here they start as usual, since a spawned one costs seconds."""

import ctypes
import multiprocessing
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import torch
from torch.utils.data import DataLoader, _utils

from torchpulse._check import main_module, placement, trace_log
from torchpulse._guest import patch
from torchpulse._guest.user_code import is_user_file

_STARTERS = ("multiprocessing", "concurrent.futures", "torch.multiprocessing")
_SHARED_MEMORY = (ctypes.Array, ctypes.Structure, ctypes._SimpleCData)


class _Start:
    """The loader whose workers were started last, as a forked one finds it."""

    place: trace_log.Place = None
    spawns = False


def _user_source_has(*patterns: str) -> bool:
    return any(all(re.search(pattern, source) for pattern in patterns) for source in main_module.user_sources())


def _report(fault: str, place: trace_log.Place, **fields: Any) -> None:
    # The platform is not pretended, so such a script may use no workers on a Mac.
    asks_platform = platform.system() != "Darwin" and _user_source_has(r"""(?i)["'](darwin|linux)["']""", "(?i)worker")
    trace_log.once("workers", place, fault=fault, asks_platform=asks_platform, **fields)


class _Refused(Exception):
    """Holds the fault."""


class _Sender(ForkingPickler):
    """Pickles as the start of a worker does, but keeps nothing and leaves out the contents of arrays."""

    def __init__(self) -> None:
        self._nowhere = type("Nowhere", (), {"write": staticmethod(lambda _data: None)})()
        super().__init__(self._nowhere)
        self.latest: object = None
        self._guarded_names = main_module.guarded_names()
        self._array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def reducer_override(self, value: Any) -> Any:
        self.latest, kind = value, type(value)
        if issubclass(kind, torch.Tensor) and placement.on_gpu(value):
            raise _Refused("gpu_data")
        if issubclass(kind, (type, FunctionType)):
            if value.__module__ == "__main__" and value.__qualname__.partition(".")[0] in self._guarded_names:
                raise _Refused("guarded_definition")
            return NotImplemented
        # Locks, queues and shared values can be pickled only while a process really starts.
        is_inherited = any(re.match(r"multiprocess(ing)?\.(?!pool)", str(base.__module__)) for base in kind.__mro__)
        is_plain_array = issubclass(kind, self._array) and not value.dtype.hasobject
        if is_inherited or is_plain_array or issubclass(kind, (torch.Tensor, *_SHARED_MEMORY)):
            return int, ()
        return NotImplemented


def _describe(value: Any) -> str:
    if not issubclass(type(value), (type, FunctionType)):
        return f"an object of type {type(value).__name__}"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    name = "a lambda" if value.__name__ == "<lambda>" else f"the function {value.__name__}"
    file, line = value.__code__.co_filename, value.__code__.co_firstlineno
    return f"{name} ({os.path.basename(file)}:{line})" if is_user_file(file) else name


def _can_spawn(parts: dict[str, object], place: trace_log.Place, owner: str) -> bool:
    faults = []
    if main_module.is_unguarded():
        faults.append("unguarded")
        _report("unguarded", trace_log.here(), owner=owner)
    for part, value in parts.items():
        sender = _Sender()
        try:
            sender.dump(value)
        except Exception as error:
            is_local = "<" in getattr(sender.latest, "__qualname__", "") if callable(sender.latest) else False
            faults.append(error.args[0] if isinstance(error, _Refused) else "local" if is_local else "pickle")
            _report(faults[-1], place, owner=owner, part=part, culprit=_describe(sender.latest))
    return not faults


def _without_workers(create: Callable, loader: Any) -> Any:
    settings = loader.num_workers, loader.timeout
    loader.num_workers = loader.timeout = 0
    try:
        return create(loader)
    finally:
        loader.num_workers, loader.timeout = settings


def _tensors_of(batch: Any) -> list[torch.Tensor]:
    return placement.tensors_in(dict(batch) if isinstance(batch, Mapping) else batch)


def _mark(batch: Any, on_gpu: list[bool]) -> Any:
    for tensor, is_marked in zip(_tensors_of(batch), on_gpu, strict=True):
        if is_marked:
            placement.mark(tensor)
    return batch


class _GpuBatch:
    """Arrives as the batch itself with its marks, so that the lines which use it get no blame."""

    def __init__(self, batch: Any, on_gpu: list[bool]) -> None:
        self._parts = batch, on_gpu

    def __reduce__(self) -> tuple:
        return _mark, self._parts


def _watch_inside_workers() -> None:
    def work(loop: Callable, /, *args: Any, **kwargs: Any) -> None:
        if _Start.spawns:
            main_module.watch_reads(lambda name, place: _report("guarded_variable", place, culprit=name))
        loop(*args, **kwargs)

    def fetch(real: Callable, /, *args: Any) -> Any:
        batch = real(*args)
        if torch.utils.data.get_worker_info() is None:
            return batch
        on_gpu = [placement.on_gpu(tensor) for tensor in _tensors_of(batch)]
        if not any(on_gpu):
            return batch
        _report("gpu_batch", _Start.place or trace_log.here())
        return _GpuBatch(batch, on_gpu)

    patch.permanent.wrap(_utils.worker, "_worker_loop", work)
    for fetcher in (_utils.fetch._MapDatasetFetcher, _utils.fetch._IterableDatasetFetcher):
        patch.permanent.wrap(fetcher, "fetch", fetch)
    # The default collate function asks for shared memory on the device of its samples.
    patch.permanent.wrap(torch.TypedStorage, "_new_shared", lambda real, storage, size, **_: real(storage, size))


def ignores_guarded_settings() -> bool:
    """Whether this is a worker that, on a Mac, would know nothing of what ran under the script's guard."""
    return _Start.spawns and torch.utils.data.get_worker_info() is not None


def watch() -> None:
    # A default of our own tells a start method that nobody chose from a "fork" that was asked for.
    chooser: Any = multiprocessing.context._default_context  # type: ignore[attr-defined]
    unchosen = type(chooser._default_context)()
    patch.permanent.set(chooser, "_default_context", unchosen)

    def would_spawn(context: Any) -> bool:
        return context is unchosen or context.get_start_method() != "fork"

    def create_loader(init: Callable, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        init(loader, *args, **kwargs)
        vars(loader)["_torchpulse_place"] = trace_log.here()

    def create_iterator(create: Callable, loader: Any) -> Any:
        loader.pin_memory = False
        if loader.num_workers == 0:
            return create(loader)
        context = loader.multiprocessing_context or multiprocessing.get_context()
        _Start.place, _Start.spawns = vars(loader).get("_torchpulse_place") or trace_log.here(), would_spawn(context)
        parts = {name: getattr(loader, name) for name in ("dataset", "collate_fn", "worker_init_fn")}
        if "_torchpulse_starts" not in vars(loader):
            vars(loader)["_torchpulse_starts"] = not _Start.spawns or _can_spawn(parts, _Start.place, "DataLoader")
        if vars(loader)["_torchpulse_starts"] or context.get_start_method() == "fork":
            return create(loader)
        return _without_workers(create, loader)

    def start_process(start: Callable, process: Any) -> None:
        # A library's own processes are left alone: it may choose by the platform.
        if trace_log.called_by_user(through=_STARTERS) and not _user_source_has(r"""["']fork["']"""):
            parts = {"target": process._target, "arguments": (process._args, process._kwargs)}
            _can_spawn(parts, trace_log.here(), "process")
        start(process)

    patch.permanent.wrap(DataLoader, "__init__", create_loader)
    patch.permanent.wrap(DataLoader, "_get_iterator", create_iterator)
    patch.permanent.wrap(BaseProcess, "start", start_process)
    _watch_inside_workers()
