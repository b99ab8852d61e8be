"""Times a stretch of steps, including the work that they have left on the GPU."""

import time
from typing import Any

_MARK_GAP_S = 0.002


class Stopwatch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.started_at = self._marked_at = 0.0
        self._events: Any = None
        self._marked_steps = 0

    def _wait(self) -> float:
        torch = self._torch
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
        return time.perf_counter()

    def start(self) -> None:
        self._wait()
        self._marked_steps = 0
        if self._torch.cuda.is_initialized():
            self._events = self._events or [self._torch.cuda.Event(enable_timing=True) for _ in range(2)]
            self._events[0].record()
        self.started_at = self._marked_at = time.perf_counter()

    def stop(self) -> float:
        return self._wait() - self.started_at

    def mark(self, steps: int, now: float) -> None:
        """The script may end after any step, and by then it is too late to wait for the GPU."""
        if self._events is None:
            self._marked_steps, self._marked_at = steps, now
        elif now - self._marked_at >= _MARK_GAP_S and not self._torch.cuda.is_current_stream_capturing():
            self._marked_steps, self._marked_at = steps, now
            self._events[1].record()

    def mean_step_to_the_mark(self) -> float | None:
        if self._marked_steps == 0:
            return None
        seconds = self._marked_at - self.started_at
        if self._events is not None:
            self._wait()
            seconds = max(seconds, self._events[0].elapsed_time(self._events[1]) / 1000)
        return seconds / self._marked_steps
