"""When to trace kernels: a few steps early in the run, and then rarely."""

from __future__ import annotations

import os
import time
from typing import Any

from torchpulse import _probe

_FIRST_STEP = 2
_STEPS = 4
_FIRST_GAP_S = 20.0
_LONGEST_GAP_S = 120.0


class KernelWindows:
    """A window is traced, then waits for its kernels to finish, and then for a moment when detaching costs nothing."""

    # The script's own profiler, or a CUDA graph, ends tracing for the life of the process.
    yielded = False

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self._mode = os.environ.get("TORCHPULSE_GPU_TIMING", "auto")
        self._steps_left = 0
        self._last_kernel: Any = None
        self._next_window = 0.0
        self._gap = _FIRST_GAP_S

    def _allowed(self) -> bool:
        if self._mode == "sensors" or KernelWindows.yielded or self._torch.autograd._profiler_enabled():
            return False
        # A collective's kernel runs for as long as it waits for the other ranks, so there kernel time is not work.
        distributed = self._torch.distributed
        return self._mode == "kernels" or not (distributed.is_available() and distributed.is_initialized())

    def tick(self, step: int) -> bool:
        if self._steps_left > 0:
            self._steps_left -= 1
            if self._steps_left == 0:
                self._end()
        elif step < _FIRST_STEP:
            return True
        elif self._last_kernel is None and time.monotonic() >= self._next_window and self._allowed():
            self._begin()
        else:
            self.settle()
        return self._steps_left > 0 or self._last_kernel is not None

    def _begin(self) -> None:
        self._next_window = time.monotonic() + self._gap
        self._gap = min(2 * self._gap, _LONGEST_GAP_S)
        if _probe.begin_kernels():
            self._steps_left = _STEPS
        else:
            KernelWindows.yielded = True

    def _end(self) -> None:
        _probe.end_kernels()
        self._last_kernel = self._torch.cuda.current_stream(self._device).record_event()
        _probe.want_wait()

    def settle(self) -> None:
        """Does what needs no wait."""
        if self._steps_left > 0 or not _probe.kernels_attached():
            return
        if self._last_kernel is not None and self._last_kernel.query():
            self._last_kernel = None
            _probe.collect_kernels(True)
        # A GPU that is never idle hides what an attached CUPTI adds to each launch.
        if self._last_kernel is None and self._torch.cuda.current_stream(self._device).query():
            self._detach()
        else:
            _probe.want_wait()

    def _detach(self) -> None:
        _probe.detach_kernels()
        self._torch.cuda.synchronize(self._device)

    def stop(self) -> None:
        KernelWindows.yielded = True
        self._close()

    def finish(self) -> None:
        if _probe.kernels_attached() and self._torch.cuda.current_stream(self._device).query():
            self._close()

    def _close(self) -> None:
        if not _probe.kernels_attached():
            return
        if self._steps_left > 0:
            _probe.end_kernels()
        self._torch.cuda.synchronize(self._device)
        _probe.collect_kernels(self._steps_left == 0 and self._last_kernel is not None)
        self._steps_left, self._last_kernel = 0, None
        self._detach()
