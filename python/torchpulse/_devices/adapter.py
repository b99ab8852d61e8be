from __future__ import annotations

import os
import resource
from typing import Any, NamedTuple

from torchpulse import _probe
from torchpulse._guest import notes


class Memory(NamedTuple):
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    peak_allocated_bytes: int | None = None
    peak_reserved_bytes: int | None = None


class Adapter:
    """The CPU's adapter, on which the others build. PyTorch counts no memory there, and the probe reads losses."""

    type = "cpu"

    def __init__(self, torch: Any, device: Any) -> None:
        self.torch = torch
        self.device = device

    def describe(self) -> dict[str, Any]:
        return {}

    def memory(self) -> Memory:
        return Memory()

    def memory_limit(self, fraction: float | None) -> notes.MemoryLimit | None:
        """`fraction` is what the script gave to set_per_process_memory_fraction(). The sensors know a container's."""
        most = resource.getrlimit(resource.RLIMIT_AS)[0]
        if most == resource.RLIM_INFINITY or not os.path.exists("/proc/self/statm"):
            return None
        with open("/proc/self/statm", "rb") as file:
            mapped, resident = (int(pages) * resource.getpagesize() for pages in file.read().split()[:2])
        return notes.MemoryLimit(bytes=max(most - mapped, 0) + resident, cause="address-space")

    def keep_loss(self, loss: Any, number: int) -> bool:
        """Promise to report this one-element tensor's value, under `number`, later. It must not wait for the GPU."""
        return False

    def tick(self, step: int) -> bool:
        """Called now and then at the end of a step. True asks for a call after the very next one."""
        return False

    def begin_look(self) -> None:
        """A close look begins, at the end of a step."""
        _probe.begin_empty_window()

    def end_look(self, steps: int) -> None:
        """It has lasted for so many whole steps, or was spoiled if that is 0."""
        _probe.end_empty_window(steps)

    def after_wait(self, tensor: Any, value: Any) -> None:
        """The script has waited for the GPU, perhaps to read `value` from `tensor`. Called once for each request."""

    def stop_tracing(self) -> None:
        """The script is about to use the profiler, or to capture a CUDA graph."""

    def finish(self) -> None:
        """Report what is still owed."""
