from __future__ import annotations

from typing import Any, NamedTuple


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

    def keep_loss(self, loss: Any, number: int) -> bool:
        """Promise to report this one-element tensor's value, under `number`, later. It must not wait for the GPU."""
        return False

    def tick(self, step: int) -> bool:
        """Called now and then at the end of a step. True asks for a call after the very next one."""
        return False

    def begin_look(self) -> None:
        """A close look begins, at the end of a step."""

    def end_look(self, steps: int) -> None:
        """It has lasted for so many whole steps, or was spoiled if that is 0."""

    def after_wait(self, tensor: Any, value: Any) -> None:
        """The script has waited for the GPU, perhaps to read `value` from `tensor`. Called once for each request."""

    def stop_tracing(self) -> None:
        """The script is about to use the profiler or CUDA graphs."""

    def finish(self) -> None:
        """Report what is still owed."""
