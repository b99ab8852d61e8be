from __future__ import annotations

import contextlib
import ctypes
import os
import time
from typing import Any

from torchpulse import _probe
from torchpulse._devices.adapter import Adapter, Memory
from torchpulse._devices.kernel_windows import KernelWindows
from torchpulse._guest import notes, ranks
from torchpulse._guest.guard import guarded

_SLOTS = 1024
_PATIENCE_S = 3.0
# A kernel that copies the loss pays for its loading only in a long loop of short steps.
_LONG_LOOP_S, _SHORT_STEP_S = 5.0, 0.01

# Buffers that the GPU may still write to, and that PyTorch must therefore not hand out again.
_awaited: list[Any] = []


def _peak(index: int) -> notes.DevicePeak:
    """PyTorch has these only from 2.8."""

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(value), number, index)
        return value.value

    clock_khz, memory_clock_khz, bus_bits = attribute(13), attribute(36), attribute(37)
    bandwidth = 2e3 * memory_clock_khz * bus_bits / 8
    return notes.DevicePeak(clock_mhz=clock_khz // 1000 or None, bandwidth_bytes_per_s=bandwidth or None)


class Cuda(Adapter):
    """A loss is copied to pinned memory without a wait (src/probe/loss_copies.h)."""

    type = "cuda"

    def __init__(self, torch: Any, device: Any) -> None:
        super().__init__(torch, device)
        self._index = device.index
        self._capturing = torch.cuda.is_current_stream_capturing
        self._pinned: Any = None
        self._loop_began = time.monotonic()
        self._may_use_kernel = True
        self._windows = KernelWindows(torch, device)
        self._settle_windows = guarded(self._windows.settle, "kernel timing")
        if torch.version.cuda:
            _peak(self._index or 0).send()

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

    def memory_limit(self, fraction: float | None) -> notes.MemoryLimit | None:
        cuda = self.torch.cuda
        if not cuda.is_initialized() or self._capturing():
            return None
        if hasattr(cuda, "get_per_process_memory_fraction"):
            fraction = cuda.get_per_process_memory_fraction(self.device)
        free, total = cuda.mem_get_info(self.device)
        room, share = free + (self.memory().reserved_bytes or 0), int((fraction or 1.0) * total)
        options = "".join(os.environ.get(name, "") for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"))
        expands = "expandable_segments:True" in options.replace(" ", "")
        return notes.MemoryLimit(bytes=min(room, share), cause="fraction" if share < room else "free", expands=expands)

    def keep_loss(self, loss: Any, number: int) -> bool:
        """The probe copies the usual float32 loss by itself, once it has the slots."""
        if not loss.is_cuda or self._capturing():
            return False
        if self._pinned is None:
            self._allocate()
        slot = _probe.reserve_loss_slot(number)
        if slot >= 0:
            self._pinned[slot].copy_(loss.detach().float().reshape(()), True)
        return slot >= 0

    def _allocate(self) -> None:
        torch = self.torch
        with torch.cuda.device(self.device), torch.inference_mode(False):
            self._pinned = torch.empty(_SLOTS, dtype=torch.float32, device="cpu", pin_memory=True)
        current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) if torch.version.cuda else None
        _probe.use_loss_slots(self._pinned.data_ptr(), _SLOTS, current_stream)

    def tick(self, step: int) -> bool:
        _probe.harvest_losses()
        if self._may_use_kernel:
            self._consider_kernel(step)
        return bool(self._settle_windows())

    def _consider_kernel(self, step: int) -> None:
        if step == 0:
            self._loop_began = time.monotonic()
        if not _LONG_LOOP_S < time.monotonic() - self._loop_began < step * _SHORT_STEP_S or self._pinned is None:
            return
        # Loading can wait for every stream, and one of them may wait for another rank.
        if ranks.joined(self.torch) or self._capturing():
            return
        # A GPU that has work queued hides what the host spends.
        if _probe.harvest_losses() <= 1:
            self._may_use_kernel = False
            _probe.use_loss_kernel()

    def begin_look(self) -> None:
        self._windows.begin()

    def end_look(self, steps: int) -> None:
        self._windows.end(steps)

    def after_wait(self, tensor: Any, value: Any) -> None:
        _probe.harvest_losses()
        self._windows.settle()

    def stop_tracing(self) -> None:
        self._windows.stop()

    def finish(self) -> None:
        # Not synchronize(): a GPU that hangs must not keep the process from ending.
        deadline = time.monotonic() + _PATIENCE_S
        while _probe.harvest_losses() and time.monotonic() < deadline:
            time.sleep(0.001)
        if _probe.harvest_losses():
            _awaited.append(self._pinned)
        _probe.use_loss_slots(0, 0, None)
        self._windows.finish()
