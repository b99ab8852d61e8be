"""Finds regions that switch autocast off for another device, and so stay in half precision on MPS."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchpulse._check import trace_log
from torchpulse._guest import patch

_Guard = tuple[trace_log.Place, str] | None


class _Entered(threading.local):
    def __init__(self) -> None:
        self.guards: list[_Guard] = [None]


_entered = _Entered()


def remember(context: Any, call: str) -> None:
    """For an autocast context that the script has made with enabled=False."""
    context._torchpulse_guard = (trace_log.here(), call)


def notice_half_precision() -> None:
    if guard := _entered.guards[-1]:
        trace_log.once("guard", guard[0], call=guard[1])


@contextmanager
def _inside(guard: _Guard) -> Iterator[None]:
    _entered.guards.append(guard)
    try:
        yield
    finally:
        _entered.guards.pop()


def _watch_custom_forward(owner: Any) -> None:
    def custom_fwd(real: Callable, /, fwd: Callable | None = None, **options: Any) -> Callable:
        made = real(fwd, **options)
        is_guard = options.get("cast_inputs") is torch.float32 and options.get("device_type") != "mps"
        if not (is_guard and trace_log.called_by_user()):
            return made
        guard = (trace_log.here(), "custom_fwd")
        return _inside(guard)(made) if fwd else lambda forward: _inside(guard)(made(forward))

    if hasattr(owner, "custom_fwd"):
        patch.permanent.wrap(owner, "custom_fwd", custom_fwd)


def watch() -> None:
    def enter(real: Callable, context: Any) -> Any:
        result = real(context)
        is_for_mps = context.device == "mps"
        _entered.guards.append(None if is_for_mps else getattr(context, "_torchpulse_guard", _entered.guards[-1]))
        return result

    def leave(real: Callable, /, *args: Any) -> Any:
        if len(_entered.guards) > 1:
            _entered.guards.pop()
        return real(*args)

    patch.permanent.wrap(torch.autocast, "__enter__", enter)
    patch.permanent.wrap(torch.autocast, "__exit__", leave)
    _watch_custom_forward(torch.amp)
    _watch_custom_forward(torch.cuda.amp)
