"""Names the variables that grow while memory does, by comparing one census of them with the one before."""

from __future__ import annotations

import linecache
import re
import resource
import sys
from types import ModuleType

from torchpulse._guest import guard, notes
from torchpulse._recorder.watchers.variables import LONGEST_GRAPH, Held, Walk
from torchpulse._recorder.watchers.watcher import Watcher

_FIRST_STEP = 2  # the steps before it allocate gradients and the optimizer's state
_LEAST_GROWTH = 8 << 20
_MOST_NOTES = 4  # for one census


def _process_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _mapped_bytes() -> int | None:
    """Linux counts the pages that a process has read from a mapped file as its own; macOS does not."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[2]) * resource.getpagesize()
    except OSError:
        return None


def _growing_line(name: str, files: tuple[str, ...]) -> tuple[str, int, str] | None:
    """The first line that looks as if it adds to the variable. `model.outputs` is `self.outputs` in its class."""
    word = re.findall(r"[^\W\d]\w*", re.sub(r"\[.*?\]", "", name))[-1]
    adds = re.compile(
        rf"\b{word}(\[.*\])*(\.(append|appendleft|extend|add|insert|update|setdefault)\(|\s*\+=)"
        rf"|\b{word}\[.*\]\s*=[^=]|\b{word}\s*=[^=].*\b{word}\b"
    )
    for file in dict.fromkeys(files):
        for number, line in enumerate(linecache.getlines(file), 1):
            if adds.search(line.partition("#")[0]):
                return file, number, ""
    return None


class Census(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._first: tuple[int, int] | None = None
        self._due = (0, 0)
        self._step = 0
        self._held: dict[str, Held] | None = None

    def restart(self) -> None:
        self._first = self._held = None

    def tick(self, step: int, memory_bytes: int) -> None:
        if step < _FIRST_STEP:
            return
        # Kept graphs and copies on the host do not show in a GPU's memory.
        sizes = (memory_bytes, _process_peak_bytes())
        if self._first is None:
            self._first = sizes
        elif sizes[0] >= self._due[0] or sizes[1] >= self._due[1]:
            self._take(step)
        else:
            return
        # Ever rarer, so a run of any length has a few dozen at most.
        device, host = (
            size + max(_LEAST_GROWTH, (size - first) // 2) for size, first in zip(sizes, self._first, strict=True)
        )
        self._due = (device, host)

    def _take(self, step: int) -> None:
        notes.Census(mapped_bytes=_mapped_bytes()).send()
        try:
            with guard.muted(), self.torch._C.DisableTorchFunction():
                held = Walk(self.torch).held_by_name()
        except RuntimeError:
            return  # another thread changed a collection meanwhile
        if self._held is not None:
            self._note_growth(self._held, held, step - self._step)
        self._held, self._step = held, step

    def _note_growth(self, before: dict[str, Held], after: dict[str, Held], steps: int) -> None:
        grown = []
        for name in before.keys() & after.keys():
            old, new = before[name], after[name]
            device, host = new.device_bytes - old.device_bytes, new.host_bytes - old.host_bytes
            keeps_graph = new.graph > 0 and (
                new.items > old.items or new.graph > old.graph > 0 or new.graph >= LONGEST_GRAPH
            )
            if keeps_graph or (device + host > 0 and (new.items > old.items or device + host >= _LEAST_GROWTH / 4)):
                grown.append((device + host + keeps_graph * _LEAST_GROWTH, name, device, host, keeps_graph))
        for _, name, device, host, keeps_graph in sorted(grown, reverse=True)[:_MOST_NOTES]:
            new = after[name]
            notes.Holder(
                name=name,
                items=new.items,
                device_bytes=round(new.device_bytes),
                host_bytes=round(new.host_bytes),
                steps=steps,
                added_device_bytes=device,
                added_host_bytes=host,
                keeps_graph=keeps_graph,
                bounded=new.bounded or 0 < host <= 2 * (before[name].room_bytes - new.room_bytes),
                in_dataset=new.in_dataset,
                of_metric=new.of_metric,
            ).send(_growing_line(name.rpartition(".")[0] if new.of_metric else name, new.files))
