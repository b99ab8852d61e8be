from __future__ import annotations

import ctypes
import time
from collections import deque
from typing import Any

from torchpulse import _probe
from torchpulse._devices.adapter import Adapter, Memory
from torchpulse._devices.kernel_windows import KernelWindows
from torchpulse._guest.guard import guarded

_SLOTS = 1024
_EMPTY = 0x7FA5_5AA5  # a signalling NaN, which no arithmetic produces
_PATIENCE_S = 3.0

# Buffers that the GPU may still write to, and that PyTorch must therefore not hand out again.
_awaited: list[Any] = []


def _driver_copy() -> Any:
    try:
        copy = ctypes.CDLL("libcuda.so.1").cuMemcpyDtoHAsync_v2
    except (OSError, AttributeError):
        return None
    copy.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p]
    return copy


class Cuda(Adapter):
    """A loss is copied to pinned memory without a wait, and is reported once its slot is seen to have changed."""

    type = "cuda"

    def __init__(self, torch: Any, device: Any) -> None:
        super().__init__(torch, device)
        self._index = device.index
        self._capturing = torch.cuda.is_current_stream_capturing
        self._pinned: Any = None
        self._pending: deque[tuple[int, int]] = deque()
        self._next_slot = 0
        self._windows = KernelWindows(torch, device)
        self._settle_windows = guarded(self._windows.settle, "kernel timing")

    def describe(self) -> dict[str, Any]:
        properties = self.torch.cuda.get_device_properties(self.device)
        return {
            "name": properties.name,
            "uuid": getattr(properties, "uuid", None),
            "cores": properties.multi_processor_count,
            "memory_limit_bytes": properties.total_memory,
            "capability": f"{properties.major}.{properties.minor}",
        }

    def memory(self) -> Memory:
        if not self.torch.cuda.is_initialized():
            return Memory(0, 0, 0, 0)
        # Several times quicker than torch.cuda.memory_allocated(), which flattens and sorts all of this.
        stats = self.torch._C._cuda_memoryStats(
            self.torch.cuda.current_device() if self._index is None else self._index
        )
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        return Memory(allocated["current"], reserved["current"], allocated["peak"], reserved["peak"])

    def keep_loss(self, loss: Any, number: int) -> bool:
        if not loss.is_cuda or self._capturing():
            return False
        if self._pinned is None:
            self._allocate()
        self._harvest()
        if len(self._pending) == _SLOTS:
            return False
        slot = self._next_slot
        self._next_slot = (slot + 1) % _SLOTS
        self._bits[slot] = _EMPTY
        if not self._copy_directly(loss, slot):
            self._pinned[slot].copy_(loss.detach().float().reshape(()), True)
        self._pending.append((number, slot))
        return True

    def _copy_directly(self, loss: Any, slot: int) -> bool:
        """The driver's own copy, on the stream that PyTorch's would use, takes a fraction of the host's time."""
        if self._copy is None or loss.dtype is not self._float32:
            return False
        index = loss.get_device()
        if index != self._current_device():
            return False
        return self._copy(self._address + 4 * slot, loss.data_ptr(), 4, self._current_stream(index)) == 0

    def _allocate(self) -> None:
        torch = self.torch
        self._float32 = torch.float32
        with torch.cuda.device(self.device), torch.inference_mode(False):
            self._pinned = torch.empty(_SLOTS, dtype=torch.float32, device="cpu", pin_memory=True)
        self._address = self._pinned.data_ptr()
        self._current_device = torch._C._cuda_getDevice
        self._current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self._copy = _driver_copy() if self._current_stream and torch.version.cuda else None
        raw = memoryview((ctypes.c_char * (4 * _SLOTS)).from_address(self._address)).cast("B")
        self._bits, self._values = raw.cast("I"), raw.cast("f")

    def _harvest(self) -> None:
        pending = self._pending
        while pending and self._bits[pending[0][1]] != _EMPTY:
            number, slot = pending.popleft()
            _probe.loss(number, self._values[slot])

    def tick(self, step: int) -> bool:
        self._harvest()
        return bool(self._settle_windows())

    def begin_look(self) -> None:
        self._windows.begin()

    def end_look(self, steps: int) -> None:
        self._windows.end(steps)

    def after_wait(self, tensor: Any, value: Any) -> None:
        self._harvest()
        self._windows.settle()

    def stop_tracing(self) -> None:
        self._windows.stop()

    def finish(self) -> None:
        # Not synchronize(): a GPU that hangs must not keep the process from ending.
        deadline = time.monotonic() + _PATIENCE_S
        self._harvest()
        while self._pending and time.monotonic() < deadline:
            time.sleep(0.001)
            self._harvest()
        if self._pending:
            _awaited.append(self._pinned)
        self._windows.finish()
