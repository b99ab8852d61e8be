"""The watchers that only findings need."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType

from torchpulse._recorder.watchers.census import Census
from torchpulse._recorder.watchers.cpu_use import CpuUse
from torchpulse._recorder.watchers.cuda_calls import CudaCalls
from torchpulse._recorder.watchers.cuda_guards import CudaGuards
from torchpulse._recorder.watchers.fallbacks import Fallbacks
from torchpulse._recorder.watchers.hidden_costs import HiddenCosts
from torchpulse._recorder.watchers.implicit_waits import ImplicitWaits
from torchpulse._recorder.watchers.kept_hooks import KeptHooks
from torchpulse._recorder.watchers.switches import Switches
from torchpulse._recorder.watchers.watcher import Watcher

_watchers: list[Watcher] = []


def attach(torch: ModuleType) -> None:
    """Start watching, right after `import torch`."""
    from torchpulse._recorder import learning

    detach()
    kinds: list[Callable[[ModuleType], Watcher]] = [Census, CudaCalls, CudaGuards, Fallbacks]
    kinds += [HiddenCosts, Switches, CpuUse, KeptHooks, ImplicitWaits]
    if os.environ.get("TORCHPULSE_OPS") == "1":
        from torchpulse._recorder.watchers.ops import OpsWindow

        kinds.append(OpsWindow)
    kinds += learning.watchers()
    _watchers[:] = [kind(torch) for kind in kinds]
    for watcher in _watchers:
        watcher.guarded(watcher.attach)


def tick(step: int, memory_bytes: int) -> None:
    """Called now and then on the training thread, at the end of a step."""
    for watcher in _watchers:
        if step == 0:
            watcher.guarded(watcher.restart)
        watcher.guarded(watcher.tick, step, memory_bytes)


def begin_look() -> None:
    for watcher in _watchers:
        watcher.guarded(watcher.begin_look)


def end_look(steps: int) -> None:
    for watcher in _watchers:
        watcher.guarded(watcher.end_look, steps)


def finish() -> None:
    """Write what is still unwritten, as the recording ends."""
    for watcher in _watchers:
        watcher.guarded(watcher.finish)


def detach() -> None:
    """Remove every hook."""
    while _watchers:
        _watchers.pop().switch_off()
