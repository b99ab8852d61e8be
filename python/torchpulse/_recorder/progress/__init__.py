"""Tells how many steps are left, if a framework or the source of the script's loops shows that. See docs/live.md."""

from __future__ import annotations

import time
from types import FrameType

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._recorder.progress.stack import StackReader
from torchpulse._recorder.progress.totals import End, Totals

# A new loop is looked at in every tick, until its pace is known. After that a look only checks.
_EAGER_LOOKS = 12
_GAP_NS = 250_000_000
_LOOKS_TO_TRUST = 3


class Progress:
    def __init__(self, block: FrameType | None) -> None:
        self._reader = StackReader(block)
        self._totals = Totals()
        self._loop: object = None
        self._index: int | None = None
        self._step = -1
        self._next_look_ns = 0
        self._begins_pass = False
        self._passes = 0  # that this loop has been looked at after
        self._noted: End | None = None

    def before_pass(self, loader: object) -> None:
        """A loader starts. The next step may be the first of an epoch, which shows how long the last one was."""
        if self._passes < _EAGER_LOOKS or time.monotonic_ns() >= self._next_look_ns:
            self._reader.note_loader(loader)
            self._begins_pass = True
            _probe.tick_soon()

    def tick(self, step: int) -> None:
        now = time.monotonic_ns()
        is_eager = step <= self._step or self._begins_pass or self._totals.looks < _EAGER_LOOKS
        if not is_eager and now < self._next_look_ns:
            return
        self._next_look_ns = now + _GAP_NS
        end = self._look(step)
        if end != self._noted:
            self._noted = end
            (notes.Plan(steps_left=end.last_step - step, at_most=end.at_most) if end else notes.Plan()).send()

    def _look(self, step: int) -> End | None:
        position = self._reader.position()
        loop, index = (position.levels[0].key, position.levels[0].index) if position.levels else (None, None)
        has_restarted = index is not None and self._index is not None and index < self._index
        if loop != self._loop or has_restarted or step <= self._step:
            self._totals, self._passes = Totals(), 0
        self._loop, self._index, self._step = loop, index, step
        begins_pass, self._begins_pass = self._begins_pass, False
        self._passes += begins_pass
        end = self._totals.end(step, position, begins_pass)
        return end if self._totals.looks >= _LOOKS_TO_TRUST else None
