from __future__ import annotations

import os
import time
from collections import deque
from typing import Any

from torchpulse import _probe
from torchpulse._devices.adapter import Adapter, Memory
from torchpulse._devices.command_buffers import CommandBuffers
from torchpulse._guest import notes
from torchpulse._guest.guard import ScriptError

_HELD = 1024
_SMALL_BYTES = 1024
# Always stacked to this length, because MPS compiles and keeps a graph for each new shape.
_BATCH = 64
# Reading takes at most this share of the wall time.
_BUDGET = 0.002
_GAP_AFTER_WAIT_S = 0.5
_GAP_WITHOUT_WAIT_S = 10.0
_PATIENCE_S = 3.0
_HIGH_WATERMARK = 1.7  # PyTorch's default


def _ask(owner: Any, name: str) -> Any:
    """Each reading fails alone: a release may lack it, and a virtual machine may refuse it."""
    try:
        return getattr(owner, name)()
    except (AttributeError, RuntimeError):
        return None


class Mps(Adapter):
    """Every read on MPS waits for the whole queue, and a non-blocking copy can corrupt data.

    So losses are held, which asks nothing of the GPU. One that the script reads itself comes free. The rest are read in
    a batch just after a wait of the script's own, or, if it never waits, as rarely as the budget demands.
    """

    type = "mps"

    def __init__(self, torch: Any, device: Any) -> None:
        super().__init__(torch, device)
        self._held: deque[tuple[int, Any, int]] = deque(maxlen=_HELD)
        self._latest: Any = None
        self._latest_version = 0
        self._held_since = self._affordable_at = 0.0
        self._has_peaks = tuple(int(part) for part in torch.__version__.split(".")[:2]) >= (2, 13)
        self._buffers = CommandBuffers()

    def describe(self) -> dict[str, Any]:
        backend = self.torch.backends.mps
        return {
            "name": _ask(backend, "get_name"),
            "cores": _ask(backend, "get_core_count"),
            "memory_limit_bytes": _ask(self.torch.mps, "recommended_max_memory"),
        }

    def memory(self) -> Memory:
        allocated, driver = self.torch.mps.current_allocated_memory(), self.torch.mps.driver_allocated_memory()
        # The allocator's reserved peak leaves out Metal's own buffers, so the driver's figure is only ever sampled.
        peak = _ask(self.torch.accelerator, "max_memory_allocated") if self._has_peaks else None
        return Memory(allocated, driver, peak)

    def memory_limit(self, fraction: float | None) -> notes.MemoryLimit | None:
        recommended = _ask(self.torch.mps, "recommended_max_memory")
        if fraction is None:
            fraction = float(os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO") or _HIGH_WATERMARK)
        # 0 lifts the limit.
        return (
            notes.MemoryLimit(bytes=int(fraction * recommended), cause="watermark")
            if recommended and fraction
            else None
        )

    def begin_look(self) -> None:
        if self._buffers.is_on:
            _probe.begin_buffer_window()
        else:
            super().begin_look()

    def end_look(self, steps: int) -> None:
        if self._buffers.is_on:
            _probe.end_buffer_window(steps)
            _probe.tick_soon()
        else:
            super().end_look(steps)

    def keep_loss(self, loss: Any, number: int) -> bool:
        if loss.device.type != "mps":
            return False
        value = self._latest = loss.detach()
        self._latest_version = self._version(value)
        # Some losses, such as mse_loss's, are one element of a buffer as large as the model's output.
        if value.untyped_storage().nbytes() > _SMALL_BYTES:
            value = value.clone()
        if not self._held:
            self._held_since = time.monotonic()
        self._held.append((number, value, self._version(value)))
        _probe.want_wait()
        return True

    @staticmethod
    def _version(value: Any) -> int:
        return 0 if value.is_inference() else value._version

    def _due(self, gap_s: float) -> bool:
        return bool(self._held) and time.monotonic() >= max(self._held_since + gap_s, self._affordable_at)

    def _is_latest(self, tensor: Any) -> bool:
        latest = self._latest
        unchanged = latest is not None and self._version(latest) == self._latest_version
        return unchanged and tensor.data_ptr() == latest.data_ptr()

    def after_wait(self, tensor: Any, value: Any) -> None:
        if self._held and type(value) is float and self._is_latest(tensor):
            _probe.loss(self._held.pop()[0], value)
            self._latest = None
        if self._due(_GAP_AFTER_WAIT_S):
            self._read()

    def tick(self, step: int) -> bool:
        if self._due(_GAP_WITHOUT_WAIT_S):
            try:
                self.torch.mps.synchronize()
            except RuntimeError as error:
                # From 2.11 a kernel's error goes to whoever waits next, and only once.
                raise ScriptError(error) from None
            self._read()
        return self._buffers.collect()

    def _read(self) -> None:
        start = time.monotonic()
        # A loss that the script has since changed in place is no longer that step's.
        held = [(number, value) for number, value, version in self._held if self._version(value) == version]
        self._held.clear()
        for first in range(0, len(held), _BATCH):
            numbers, tensors = zip(*held[first : first + _BATCH], strict=True)
            flat = [tensor.float().reshape(()) for tensor in tensors]
            values = self.torch.stack(flat + flat[-1:] * (_BATCH - len(flat))).tolist()
            for number, value in zip(numbers, values, strict=False):
                _probe.loss(number, value)
        self._affordable_at = start + (time.monotonic() - start) / _BUDGET

    def finish(self) -> None:
        if self._held and self._queue_empties():
            self._read()
        self._buffers.finish()

    def _queue_empties(self) -> bool:
        """A GPU that hangs must not keep the process from ending. Of an event's calls, only these two never wait."""
        event = self.torch.mps.Event()
        event.record()
        deadline = time.monotonic() + _PATIENCE_S
        while not event.query():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        return True
