"""What all watchers have in common: one that fails switches itself off, and the run goes on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import ModuleType

from torchpulse._guest import guard


def _call(method: Callable[..., object], *arguments: object) -> bool:
    method(*arguments)
    return True


class Watcher:
    def __init__(self, torch: ModuleType) -> None:
        self.torch = torch
        self.on = True
        self._succeeds = guard.guarded(_call, type(self).__name__)

    def attach(self) -> None:
        pass

    def restart(self) -> None:
        """Steps count from 0 again, since better evidence for them has turned up."""

    def begin_look(self) -> None:
        """A close look begins, at the end of a step."""

    def end_look(self, steps: int) -> None:
        """It has lasted for so many whole steps, or was spoiled if that is 0."""

    def tick(self, step: int, memory_bytes: int) -> None:
        pass

    def finish(self) -> None:
        pass

    def detach(self) -> None:
        pass

    def guarded(self, method: Callable[..., object], *arguments: object) -> None:
        if self.on and not self._succeeds(method, *arguments):
            self.switch_off()

    def switch_off(self) -> None:
        self.on = False
        with contextlib.suppress(Exception):
            self.detach()
