"""Traces the kernels of a close look."""

from __future__ import annotations

import os
from typing import Any

from torchpulse import _probe
from torchpulse._guest import ranks


def traces_graphs() -> bool:
    """A process with live CUDA graphs can crash if CUPTI is detached, so this leaves it in and pays for that."""
    return os.environ.get("TORCHPULSE_GPU_TIMING") == "kernels"


class KernelWindows:
    """A window is traced, then waits for its kernels to finish, and then for a moment when detaching costs nothing."""

    # A profiler of the script's, or a CUDA graph that is not to be traced, ends tracing for the life of the process.
    yielded = False

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self._is_off = os.environ.get("TORCHPULSE_GPU_TIMING") == "sensors"
        self._stays_attached = traces_graphs()
        self._tracing = False
        self._last_kernel: Any = None  # an event after the kernels that have not been collected
        self._whole = False  # they are those of whole steps

    def _allowed(self) -> bool:
        if self._is_off or KernelWindows.yielded or self._torch.autograd._profiler_enabled():
            return False
        return not self._torch.cuda.is_current_stream_capturing()

    def begin(self) -> None:
        self._collect_if_finished()
        if self._last_kernel is None and self._allowed():
            self._tracing = _probe.begin_kernels()
            KernelWindows.yielded = not self._tracing

    def end(self, steps: int) -> None:
        if not self._tracing:
            return
        self._tracing, self._whole = False, steps > 0
        _probe.end_kernels(steps)
        self._last_kernel = self._torch.cuda.current_stream(self._device).record_event()
        _probe.tick_soon()

    def _collect_if_finished(self) -> None:
        if self._last_kernel is not None and self._last_kernel.query():
            self._last_kernel = None
            _probe.collect_kernels(self._whole)

    def settle(self) -> bool:
        """Does what needs no wait. True while kernels remain to be collected."""
        if self._tracing or not _probe.kernels_attached() or self._torch.cuda.is_current_stream_capturing():
            return False
        self._collect_if_finished()
        # Detaching waits for every stream, and one of them may wait for another rank, which waits for this one.
        if self._stays_attached or ranks.joined(self._torch):
            return self._last_kernel is not None
        # A GPU that is never idle hides what an attached CUPTI adds to each launch.
        if self._last_kernel is None and self._torch.cuda.current_stream(self._device).query():
            self._detach()
        else:
            _probe.want_wait()
        return self._last_kernel is not None

    def _detach(self) -> None:
        if self._stays_attached:
            _probe.unsubscribe_kernels()
            return
        _probe.detach_kernels()
        self._torch.cuda.synchronize(self._device)

    def stop(self) -> None:
        self._close()

    def finish(self) -> None:
        if not _probe.kernels_attached() or not self._torch.cuda.current_stream(self._device).query():
            return
        if ranks.joined(self._torch):
            self.end(0)
            self._collect_if_finished()
        else:
            self._close()

    def _close(self) -> None:
        if not _probe.kernels_attached():
            return
        self.end(0)
        self._torch.cuda.synchronize(self._device)
        _probe.collect_kernels(self._whole and self._last_kernel is not None)
        self._last_kernel = None
        self._detach()
