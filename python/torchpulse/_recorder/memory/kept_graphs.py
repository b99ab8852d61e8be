"""Finds model calls whose gradients no backward pass ever takes (src/probe/graph_streaks.h)."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._guest.user_code import Line, user_line
from torchpulse._recorder.learning.reading import tensors_in

_SHORTEST = 4  # calls
_MOST_STREAKS = 8
_MOST_NODES = 50_000


@dataclass
class _Streak:
    note: notes.UnusedGraph
    line: Line | None
    node_number: int  # autograd's, of an early call's output
    first_bytes: int


def _reaches(loss: Any, node_number: int) -> bool:
    """Whether the loss's graph has a node that old, or is too large to tell."""
    pending = [(0, 0, loss.grad_fn)]
    seen: set[Any] = set()
    while pending and len(seen) < _MOST_NODES:
        node = heapq.heappop(pending)[2]
        if node._sequence_nr() <= node_number:
            return True
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and type(earlier).__name__ != "AccumulateGrad":
                seen.add(earlier)
                heapq.heappush(pending, (earlier._sequence_nr(), len(seen), earlier))
    return bool(pending)


class KeptGraphs:
    def __init__(self, torch: Any, bytes_in_use: Callable[[], int]) -> None:
        self._torch, self._bytes_in_use = torch, bytes_in_use
        self._streak: _Streak | None = None
        self._noted = 0

    def check(self, output: Any, calls: int) -> None:
        """Called as a streak doubles in length."""
        if self._streak is None:
            nodes = (tensor.grad_fn for _, tensor in tensors_in(self._torch, output))
            node = next((node for node in nodes if hasattr(node, "_sequence_nr")), None)
            if node is not None and self._noted < _MOST_STREAKS:
                note = notes.UnusedGraph(id=self._noted, calls=calls, training_mode=True, grown_bytes=0)
                self._streak = _Streak(note, user_line(), node._sequence_nr(), self._bytes_in_use())
            return
        note = self._streak.note
        note.calls, note.training_mode = calls, bool(_probe.graph_streak()[2])
        note.grown_bytes = max(note.grown_bytes, self._bytes_in_use() - self._streak.first_bytes)
        # At once, since the system may kill the process for its memory.
        note.send(self._streak.line)

    def end(self, loss: Any, calls: int) -> bool:
        """A backward pass from `loss` begins. False if it leaves the streak's graphs unused."""
        streak, self._streak = self._streak, None
        if streak is None or calls < _SHORTEST or streak.note.calls < _SHORTEST:
            return True
        self._noted += 1
        has_graph = issubclass(type(loss), self._torch.Tensor) and loss.grad_fn is not None
        streak.note.calls, streak.note.used = calls, not has_graph or _reaches(loss, streak.node_number)
        streak.note.send(streak.line)
        return streak.note.used

    def finish(self) -> None:
        if self._streak is not None and (calls := _probe.graph_streak()[0]) >= _SHORTEST:
            self.check(None, calls)
