"""Random numbers need a generator of their own device. All are really the CPU's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch

from torchpulse._check import placement, trace_log

# By address, since older releases hand an operator another Python object for the same generator.
_on_gpu: WeakValueDictionary[int, Any] = WeakValueDictionary()


class GpuGenerator(torch._C.Generator):
    device = placement.GPU

    def __init__(self) -> None:
        _on_gpu[self._cdata] = self

    def __reduce__(self) -> tuple:
        return _with_state, (self.get_state(),)

    def clone_state(self) -> "GpuGenerator":
        return _with_state(self.get_state())


def _with_state(state: torch.Tensor) -> GpuGenerator:
    generator = GpuGenerator()
    generator.set_state(state)
    return generator


class _DefaultDevice(threading.local):
    chosen_at: trace_log.Place = None


_default_device = _DefaultDevice()


@contextmanager
def following_default_device(chosen_at: trace_log.Place) -> Iterator[None]:
    """Around a library's call, for which the line that chose the default device is to blame."""
    _default_device.chosen_at = chosen_at
    try:
        yield
    finally:
        _default_device.chosen_at = None


def examine(generator: Any, on_gpu: bool) -> None:
    if generator is None or (generator._cdata in _on_gpu) == on_gpu:
        return
    use = trace_log.here()
    if on_gpu and _default_device.chosen_at and use:
        trace_log.once("generator", _default_device.chosen_at, fault="default_device", used_at=use[1], used_in=use[0])
    else:
        trace_log.once("generator", use, fault="cpu_generator" if on_gpu else "gpu_generator")
