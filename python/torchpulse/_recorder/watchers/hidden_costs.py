"""Notes the time of garbage collections, of flushes of the GPU's cache, and of anomaly detection."""

from __future__ import annotations

import contextlib
import gc
from types import ModuleType

from torchpulse import _probe
from torchpulse._guest import notes, patch
from torchpulse._recorder.watchers import tallies
from torchpulse._recorder.watchers.watcher import Watcher

_CAUSES = ("forced-gc", "automatic-gc", "cache-flush", "anomaly-stack")
_FLUSHES = ("_cuda_emptyCache", "_mps_emptyCache", "_accelerator_emptyCache")
_LEAST_SHARE = 0.02  # of a span
_LARGE_HEAP = 100_000  # objects


class HiddenCosts(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._spans: tallies.Spans | None = None

    def attach(self) -> None:
        tallies.hook(gc, "collect", "forced-gc")
        for name in _FLUSHES:
            tallies.hook(self.torch._C, name, "cache-flush")
        patch.while_recording.when_imported(
            "torch.fx.traceback", lambda module: tallies.hook(module, "format_stack", "anomaly-stack")
        )
        gc.callbacks.append(_probe.on_collection)

    def detach(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(_probe.on_collection)

    def restart(self) -> None:
        for cause in _CAUSES:
            tallies.take(cause)
        self._spans = tallies.Spans()
        line, tally = max(tallies.take("heap").items(), key=lambda item: item[1].calls, default=(None, tallies.Tally()))
        objects = tally.calls * tallies.COLLECTIONS_PER_HEAP_TALLY * gc.get_threshold()[0]
        if line and objects >= _LARGE_HEAP:
            notes.Heap(objects=objects).send(line)

    def tick(self, step: int, memory_bytes: int) -> None:
        if self._spans is None or not self._spans.is_due():
            return
        span_ns = self._spans.cut()
        for cause in _CAUSES:
            lines = tallies.take(cause)
            calls, time_ns = sum(one.calls for one in lines.values()), sum(one.time_ns for one in lines.values())
            if time_ns > _LEAST_SHARE * span_ns:
                line = max((line for line in lines if line), key=lambda line: lines[line].time_ns, default=None)
                notes.HiddenCost(cause=cause, span_ns=span_ns, calls=calls, time_ns=time_ns).send(line)
