"""Notices when a piece of state is no longer as it was."""

import contextlib
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

# Every check covers the nearest watches, up to this cost. The others take turns within a share of the time.
_NEAR_NS = 1_500_000
_FAR_SHARE = 0.03

_WATCH_NS = 1000
_ITEM_NS = 40
_VALUES = (int, float, complex, str, bytes)


class Watch:
    """`read()` gives a list, whose items must stay the same objects or equal numbers and texts.

    A watch is `own` if the state is the script's. The rest is inside other libraries' objects, which may keep caches.
    """

    def __init__(
        self, label: str, own: bool, read: Callable[[], list[Any]], extra_ns: float = 0, names: Sequence[str] = ()
    ) -> None:
        self.own = own
        self.items = read()
        self.cost_ns = _WATCH_NS + _ITEM_NS * len(self.items) + extra_ns
        self._label = label
        self._names = names
        self._read = read

    def accept(self) -> None:
        """Takes the state as it is now for the right one."""
        with contextlib.suppress(Exception):
            self.items = self._read()

    def change(self) -> str | None:
        """The label of what has changed."""
        try:
            now = self._read()
        except Exception:
            return self._label
        if len(now) == len(self.items) and all(map(operator.is_, now, self.items)):
            return None
        for position, (new, old) in enumerate(zip(now, self.items, strict=False)):
            if new is not old and not (type(new) is type(old) and type(new) in _VALUES and new == old):
                return self._names[position] if position < len(self._names) else self._label
        return None if len(now) == len(self.items) else self._label


class Patrol:
    """Checks watches, all at once or a little before every batch."""

    def __init__(self, watches: list[Watch]) -> None:
        self._near: list[Watch] = []
        self._far: list[Watch] = []
        room = float(_NEAR_NS)
        for watch in watches:
            if watch.cost_ns <= room:
                room -= watch.cost_ns
                self._near.append(watch)
            else:
                self._far.append(watch)
        self._turn = 0
        self._credit_ns = 0.0
        self._checked_at = time.perf_counter_ns()

    def any_change(self) -> str | None:
        return self.near_change() or _first_change(self._far)

    def near_change(self) -> str | None:
        return _first_change(self._near)

    def far_change(self) -> str | None:
        """What this finds may have changed some batches ago."""
        now = time.perf_counter_ns()
        self._credit_ns += _NEAR_NS / 3 + _FAR_SHARE * (now - self._checked_at)
        self._checked_at = now
        for _ in self._far:
            watch = self._far[self._turn]
            if watch.cost_ns > self._credit_ns:
                return None
            self._credit_ns -= watch.cost_ns
            self._turn = (self._turn + 1) % len(self._far)
            if label := watch.change():
                return label
        self._credit_ns = 0
        return None


def _first_change(watches: list[Watch]) -> str | None:
    return next(filter(None, map(Watch.change, watches)), None)
