"""Notes the CPU time of the training thread, the other threads and the workers, and how long they wait for it."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from types import ModuleType

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._guest.user_code import Line
from torchpulse._recorder import source_search
from torchpulse._recorder.watchers import tallies
from torchpulse._recorder.watchers.watcher import Watcher

_SETS_THREADS = r"set_num_threads\(|(OMP|MKL)_NUM_THREADS"


class _Counters:
    """The system's totals at one moment, in nanoseconds. A wait for a core is -1 if it is unknown."""

    def __init__(self) -> None:
        self.thread = threading.get_native_id()
        self.own, self.process = time.thread_time_ns(), time.process_time_ns()
        self.own_queued = _probe.queued_time(self.thread)
        # multiprocessing.active_children() would reap those that have ended.
        children = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
        launchers = [vars(child).get("_popen") for child in children]
        living = [one for one in launchers if one is not None and one.returncode is None]
        self.workers = {one.pid: _probe.cpu_time(one.pid) for one in living}
        self.workers_queued = {one.pid: _probe.queued_time(one.pid) for one in living}
        # These are not our children, so they take their time with them when they end.
        self.served = {one.pid for one in living if one.method == "forkserver"}
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.ended = round((ended.ru_utime + ended.ru_stime) * 1e9)

    def workers_since(self, before: _Counters) -> int | None:
        if before.served - self.served or -1 in (*self.workers.values(), *before.workers.values()):
            return None
        return max(sum(self.workers.values()) + self.ended - sum(before.workers.values()) - before.ended, 0)

    def workers_queued_since(self, before: _Counters) -> int | None:
        """Of those that still live."""
        if not self.workers_queued or -1 in self.workers_queued.values():
            return None
        return sum(max(total - before.workers_queued.get(pid, 0), 0) for pid, total in self.workers_queued.items())


class CpuUse(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._spans = tallies.Spans()
        self._counters: _Counters | None = None
        self._threads = 1
        self._line: Line | None = None

    def attach(self) -> None:
        tallies.hook(self.torch._C, "set_num_threads", "threads")

    def restart(self) -> None:
        self._spans = tallies.Spans()
        self._counters = _Counters()

    def tick(self, step: int, memory_bytes: int) -> None:
        if not self._spans.is_due():
            return
        before, now = self._counters, _Counters()
        self._counters, span_ns = now, self._spans.cut()
        if before is None or before.thread != now.thread:
            return
        if self._threads != self.torch.get_num_threads():
            self._threads = self.torch.get_num_threads()
            self._line = source_search.setting_line(_SETS_THREADS, tallies.last_line("threads"))
        affinity = getattr(os, "sched_getaffinity", None)
        notes.CpuUse(
            threads=self._threads,
            cores=len(affinity(0)) if affinity else None,
            span_ns=span_ns,
            training_thread_ns=now.own - before.own,
            other_threads_ns=max(now.process - before.process - (now.own - before.own), 0),
            workers_ns=now.workers_since(before),
            training_queued_ns=now.own_queued - before.own_queued if before.own_queued >= 0 else None,
            workers_queued_ns=now.workers_queued_since(before),
        ).send(self._line)
