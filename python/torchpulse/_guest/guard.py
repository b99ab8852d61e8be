"""Keeps our own calls and our own errors away from the script."""

from __future__ import annotations

import functools
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes


@contextmanager
def muted() -> Iterator[None]:
    """Hooks ignore the calls made in this block."""
    _probe.mute(1)
    try:
        yield
    finally:
        _probe.mute(-1)


class ScriptError(BaseException):
    """Carries an error of the script's own, which surfaced in a hook, past the guard."""


def guarded(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """If `function` fails it is switched off, the run says so, and it returns None from then on."""
    working = True

    @functools.wraps(function)
    def guard(*arguments: Any) -> Any:
        nonlocal working
        try:
            return function(*arguments) if working else None
        except ScriptError as carrier:
            raise carrier.args[0] from None
        except Exception as error:
            if _from_signal_handler(error):
                raise
            working = False
            notes.HookFailed(hook=name or function.__name__.strip("_"), error=f"{type(error).__name__}: {error}").send()
            return None

    return guard


def raise_if_the_scripts(error: Exception) -> None:
    """For code that catches every error of its own work."""
    if _from_signal_handler(error):
        raise error


def _from_signal_handler(error: Exception) -> bool:
    """Python runs the script's signal handlers wherever it happens to be, and what they raise is the script's."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
