"""Thins out the collections and cache flushes that a script forces in each step, for as long as memory stays level."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from torchpulse import _probe
from torchpulse._guest import active, patch, user_code
from torchpulse._recipe import choice, status
from torchpulse._recipe.graphs.upkeep import Spent

SETTINGS = {
    "gc_collect": "the script did not keep calling gc.collect()",
    "empty_cache": "the script did not keep emptying the GPU's cache",
}
_RUN_PER_CALL = 200  # a line's call is still made when it would take no more than this part of the time
_LEAST_GAP_S = 2.0
_GROWTH, _GROWTH_BYTES = 1.25, 128 << 20
_NEARLY_FULL = 0.8
_MOST_GARBAGE = (32 << 20, 32 << 20, 32)  # bytes of the process and of the GPU, and open files


def calls_of(name: str) -> list[tuple[Any, str]]:
    """Each as its owner and its attribute."""
    if name == "gc_collect":
        return [(gc, "collect")]
    owners = (torch.cuda, torch.cuda.memory, torch.mps, getattr(torch, "accelerator", None))
    return [(owner, "empty_cache") for owner in owners if hasattr(owner, "empty_cache")]


def _memory() -> tuple[list[int], bool]:
    """The bytes that the process and its GPU hold, and whether the GPU is nearly full."""
    held = limit = 0
    if torch.cuda.is_initialized():
        index = torch.cuda.current_device()
        held = torch._C._cuda_memoryStats(index)["reserved_bytes"]["all"]["current"]
        share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1.0)()
        limit = share * torch.cuda.get_device_properties(index).total_memory
    elif torch.backends.mps.is_available():
        held = torch.mps.driver_allocated_memory()
        limit = getattr(torch.mps, "recommended_max_memory", int)()
    return [_probe.process_size(), held], bool(limit and held > _NEARLY_FULL * limit)


def _open_files() -> int:
    """Roughly, since a new one gets the lowest free number."""
    with contextlib.suppress(OSError):
        os.close(number := os.dup(2))
        return number
    return 0


@dataclass
class _Line:
    due_at: float = 0.0
    memory: list[int] | None = None  # as its call was first passed over
    under: Any = None  # the settings and the number of graphs, which take memory of their own
    since_call: list[int] | None = None  # the figures of _MOST_GARBAGE, after it was last made


def _thinned(name: str, instead: Callable[[], Any]) -> Callable[..., Any]:
    lines: dict[tuple[Any, int], _Line] = {}

    def is_needless(line: _Line) -> bool:
        memory, is_full = _memory()
        if line.memory is None or line.under != (choice.now, Spent.count):
            # Just after a duel's switch, no step has yet taken the memory that the new settings need.
            is_switch = line.under is not None and line.under[0] != choice.now
            line.memory, line.under = None if is_switch else memory, (choice.now, Spent.count)
        level = line.memory or memory
        has_grown = any(new > _GROWTH * old + _GROWTH_BYTES for new, old in zip(memory, level, strict=True))
        if is_full or has_grown:
            status.declined([name], "the GPU's memory is nearly full" if is_full else "memory has grown without it")
        return not (is_full or has_grown or (name == "gc_collect" and has_garbage(line, [*memory, _open_files()])))

    def has_garbage(line: _Line, held: list[int]) -> bool:
        """A script that needs its collections keeps enough of them, and a trial then times those too."""
        line.since_call = line.since_call or held
        return any(new > old + most for new, old, most in zip(held, line.since_call, _MOST_GARBAGE, strict=True))

    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        if active.is_compiling() or choice.now.get(name) is not False:
            return original(*args, **kwargs)
        caller = user_code.caller(sys._getframe())
        if caller is None:
            return original(*args, **kwargs)
        line = lines.setdefault((caller.f_code, caller.f_lasti), _Line())
        began = time.monotonic()
        if began < line.due_at and is_needless(line):
            status.used(name)
            return instead()
        try:
            return original(*args, **kwargs)
        finally:
            line.since_call = None
            line.due_at = began + max(_RUN_PER_CALL * (time.monotonic() - began), _LEAST_GAP_S)

    return call


def configure(settings: dict[str, Any]) -> None:
    collect = gc.collect
    # The young objects are few, and hold most of a step's garbage.
    for name, instead in (("gc_collect", lambda: collect(0)), ("empty_cache", lambda: None)):
        if settings.get(name) is False:
            thinned = _thinned(name, instead)
            for owner, attribute in calls_of(name):
                patch.permanent.wrap(owner, attribute, thinned)
        elif name in settings:
            status.used(name)
