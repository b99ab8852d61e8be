"""Finds the step at which a loop ends. Every rule is held against each later position, and dropped if it fails."""

from __future__ import annotations

import math
from typing import NamedTuple

from torchpulse._recorder.progress.position import Limit, Position


class End(NamedTuple):
    last_step: int
    at_most: bool


class Pace:
    """By how much a counter rises in a step. It takes two stretches that agree, and none that has not."""

    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None
        self._rise = 0
        self._agreed = 0
        self._broken = False

    def add(self, step: int, value: int) -> int | None:
        if self._last is not None:
            rise, rest = divmod(value - self._last[1], step - self._last[0])
            if rest == 0 and rise == self._rise > 0:
                self._agreed += 1
            else:
                # The first stretches may hold a warm-up, or what a resumed run skips.
                self._broken |= self._agreed > 0
                self._rise = 0 if rest else rise
        self._last = (step, value)
        return self._rise if self._agreed > 0 and not self._broken else None


class Turns:
    """The steps in each turn of the outermost loop: as the source promises them, or as the first turns had them."""

    def __init__(self) -> None:
        self._start: tuple[int, int] | None = None  # the first step of a turn, and its index
        self._steps: int | None = None
        self._index: int | None = None
        self._promise: object = None  # what `_steps` rests on, unless it was measured
        self._broken = False

    @property
    def is_measured(self) -> bool:
        return self._steps is not None and self._promise is None

    def end(self, step: int, position: Position, begins_pass: bool) -> int | None:
        outer, *inner = position.levels
        counts = [level.count for level in inner]
        promise = (position.sure_path, counts)
        if step == 0:
            self._start = (0, outer.index or 0)
            if position.sure_path and not position.shared and all(counts):
                self._steps, self._promise = math.prod(count or 0 for count in counts), promise
        elif inner and begins_pass and outer.index is not None and outer.index != self._index:
            self._measure(step, outer.index)
        self._index = outer.index
        if self._start is None or self._steps is None or self._broken or outer.count is None:
            return None
        first_step, first_index = self._start
        index = first_index + (step - first_step) // self._steps
        if outer.index not in (None, index) or self._promise not in (None, promise):
            self._broken = self.is_measured
            self._steps = self._promise = None
            return None
        return first_step + (outer.count - first_index) * self._steps - 1

    def _measure(self, step: int, index: int) -> None:
        if self._start is None:
            self._start = (step, index)
        elif not self.is_measured:
            steps, rest = divmod(step - self._start[0], max(index - self._start[1], 1))
            self._steps, self._promise = steps or None, None
            self._broken |= rest != 0


class Totals:
    """Follows one outermost loop."""

    def __init__(self) -> None:
        self.looks = 0
        self._pace = Pace()
        self._shape: object = None
        self._turns = Turns()
        self._limits: dict[tuple[str, int, range], Pace] = {}

    def end(self, step: int, position: Position, begins_pass: bool) -> End | None:
        """`begins_pass`: this is the first step since a loader was started."""
        self.looks += 1
        if not (levels := position.levels):
            return None
        by_loops = self._by_loops(step, position, begins_pass)
        paced = self._paced_limits(step, position)
        # A limit ends the run only if every loop tests it. Otherwise the outer ones go on.
        ends, explained = [], set()
        for key in {(limit.name, limit.end) for limit in paced}:
            tests = [limit for limit in paced if (limit.name, limit.end) == key]
            if {level for limit in tests for level in limit.levels} >= set(range(len(levels))):
                ends.append(min(paced[limit] for limit in tests if len(levels) - 1 in limit.levels))
                explained.update(tests)
        unexplained = [limit for limit in position.limits if not limit.is_bar and limit not in explained]
        unbounded = by_loops is None and not levels[0].endless
        end = min([*ends, by_loops] if by_loops else ends, default=None)
        if end and (position.other_exits or unexplained or unbounded):
            end = end._replace(at_most=True)
        bars = [paced[limit] for limit in paced if limit.is_bar]
        if len(bars) == 1 and (end is None or (end.at_most and bars[0].last_step <= end.last_step)):
            unforeseen = position.other_exits or any(limit not in paced for limit in unexplained)
            end = End(bars[0].last_step, bars[0].at_most or unforeseen)
        return end if end and end.last_step >= step else None

    def _by_loops(self, step: int, position: Position, begins_pass: bool) -> End | None:
        outer, *inner = position.levels
        by_turns = self._turns.end(step, position, begins_pass)
        by_place = self._by_place(step, position)
        if inner and not outer.repeats:
            return None
        at_most = any(level.at_most for level in position.levels)
        if by_turns is not None and self._turns.is_measured and (by_place is None or by_place.at_most):
            return End(by_turns, outer.at_most)
        if by_place is not None:
            return End(by_place.last_step, by_place.at_most or at_most)
        return None if by_turns is None else End(by_turns, at_most)

    def _by_place(self, step: int, position: Position) -> End | None:
        """If each loop tells its turn, all of them are one long loop, in which every so many turns take a step."""
        place, size, innermost = 0, 1, 1
        for level in position.levels:
            if level.index is None or not level.count:
                return None
            place, size, innermost = place * level.count + level.index, size * level.count, level.count
        shape = [(level.key, level.count) for level in position.levels]
        self._shape = self._shape or shape
        rise = self._pace.add(step, place)
        if rise is None or shape != self._shape or (position.shared and len(shape) > 1):
            return None
        passes_left, turns_left = divmod(size - 1 - place, innermost)
        if innermost % rise == 0:
            return End(step + (size - 1 - place) // rise, False)
        # The turns that are left over at the end of a pass may or may not make a step.
        return End(step + passes_left * -(-innermost // rise) + -(-turns_left // rise), True)

    def _paced_limits(self, step: int, position: Position) -> dict[Limit, End]:
        paced = {}
        known, self._limits = self._limits, {}
        for limit in position.limits:
            key = (limit.name, limit.end, limit.levels)
            if key in self._limits:
                continue
            self._limits[key] = known.get(key) or Pace()
            rise = self._limits[key].add(step, limit.value)
            if rise == 1:
                paced[limit] = End(step + max(limit.end - limit.value - limit.rises_first, 0), False)
            elif rise is not None:
                paced[limit] = End(step + max(-((limit.value - limit.end) // rise), 0), True)
        return paced
