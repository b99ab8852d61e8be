"""Follows copies with non_blocking=True until the host next waits for the GPU."""

import threading
from dataclasses import dataclass

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torchpulse._check import placement, trace_log


@dataclass
class _Copy:
    host_memory: StorageWeakRef
    to_gpu: bool
    place: trace_log.Place


_in_flight: dict[int, _Copy] = {}
_lock = threading.RLock()


def copied(host: torch.Tensor, to_gpu: bool, non_blocking: bool) -> None:
    storage = placement.storage_of(host)
    if not non_blocking:
        wait()
    elif storage is not None:
        with _lock:
            _in_flight[storage._cdata] = _Copy(StorageWeakRef(storage), to_gpu, trace_log.here())


def touched(tensor: torch.Tensor, writes: bool) -> None:
    copy = _in_flight.get(placement.memory_key(tensor)) if _in_flight else None
    if copy and (writes or not copy.to_gpu):
        trace_log.once("non_blocking", copy.place, hazard="overwritten" if copy.to_gpu else "read")


def notice_freed() -> None:
    with _lock:
        for key, copy in list(_in_flight.items()):
            if copy.host_memory.expired():
                del _in_flight[key]
                if copy.to_gpu:
                    trace_log.once("non_blocking", copy.place, hazard="freed")


def wait(*_args: object, **_kwargs: object) -> None:
    with _lock:
        notice_freed()
        _in_flight.clear()
