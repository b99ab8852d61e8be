"""The probe's tallies (src/probe/tallies.h), which several watchers share, and the spans in which they are noted."""

from __future__ import annotations

import time
from dataclasses import dataclass

from torchpulse import _probe
from torchpulse._guest.user_code import Line

COLLECTIONS_PER_HEAP_TALLY = 8
_MOST_LINES = 256
_SHORTEST_SPAN_NS = 50_000_000


@dataclass
class Tally:
    calls: int = 0
    time_ns: int = 0


_by_cause: dict[str, dict[Line | None, Tally]] = {}


def hook(owner: object, name: str, cause: str) -> None:
    """Tally the calls of a function, if this release has it."""
    if hasattr(owner, name):
        _probe.tally_calls(getattr(owner, name), cause)


def take(cause: str) -> dict[Line | None, Tally]:
    """By line, since this cause was last taken."""
    for its_cause, file, number, function, calls, time_ns in _probe.take_tallies():
        lines = _by_cause.setdefault(its_cause, {})
        tally = lines.setdefault((file, number, function) if file and len(lines) < _MOST_LINES else None, Tally())
        tally.calls += calls
        tally.time_ns += time_ns
    return _by_cause.pop(cause, {})


def last_line(cause: str) -> Line | None:
    return next((line for line in reversed(take(cause)) if line), None)


class Spans:
    """Cuts a run into spans that each add an eighth to it, so that a week has about 130."""

    def __init__(self) -> None:
        self._first_ns = self._start_ns = time.monotonic_ns()

    def is_due(self) -> bool:
        return time.monotonic_ns() - self._start_ns >= max((self._start_ns - self._first_ns) // 8, _SHORTEST_SPAN_NS)

    def cut(self) -> int:
        """Begin the next span, and return the length of this one."""
        start, self._start_ns = self._start_ns, time.monotonic_ns()
        return self._start_ns - start
