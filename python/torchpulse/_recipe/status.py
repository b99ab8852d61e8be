"""Which settings of the recipe are really in force, and why one is not. The run records it, and the user is told."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torchpulse._guest import notes

_MOST_WARNINGS = 20

# What the user has been told. A trial reports it.
warnings: list[str] = []


@dataclass
class _Status:
    value: Any
    idle_reason: str  # why it does nothing for as long as nothing has used it
    used: bool = False
    reason: str | None = None  # why it first stepped aside


_statuses: dict[str, _Status] = {}
_switches: dict[str, tuple[Callable[[], Any], Any]] = {}


def ask(name: str, value: Any, idle_reason: str) -> None:
    _statuses[name] = _Status(value, idle_reason)
    _record(name)


def used(*names: str) -> None:
    """The settings have taken effect. Those that the recipe lacks are ignored."""
    for name in names:
        status = _statuses.get(name)
        if status is not None and not status.used:
            status.used = True
            _record(name)


def declined(names: Iterable[str], reason: str) -> None:
    """The settings give way to the script's own behaviour, for one loader, model or optimizer or for all."""
    asked = [name for name in names if name in _statuses]
    for name in asked:
        if _statuses[name].reason is None:
            _statuses[name].reason = reason
            _record(name)
    if asked:
        verb = "is" if len(asked) == 1 else "are"
        warn(f"{', '.join(map(_text, asked))} {verb} left out: {reason}.")


def used_while_unchanged(name: str, read: Callable[[], Any]) -> None:
    """The setting is in force unless settle() finds that `read()` no longer gives what it gives now."""
    _switches[name] = (read, read())
    used(name)


def switched_off(name: str) -> None:
    _switches.pop(name, None)


def settle() -> None:
    for name, (read, value) in _switches.items():
        if read() != value:
            declined([name], "the script has set it to a value of its own")


def left_out(names: Iterable[str]) -> dict[str, str]:
    """Those that have not taken effect, each with the reason."""
    idle = {name: _statuses[name] for name in names if name in _statuses and not _statuses[name].used}
    return {name: status.reason or status.idle_reason for name, status in idle.items()}


def decline_the_idle() -> None:
    for name, status in _statuses.items():
        if not status.used and status.reason is None:
            declined([name], status.idle_reason)


def warn(sentence: str) -> None:
    if sentence not in warnings and len(warnings) < _MOST_WARNINGS:
        warnings.append(sentence)
        print(f"torchpulse: {sentence}", file=sys.stderr)


def error_text(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200].rstrip('.')}" if lines else type(error).__name__


def in_trial() -> bool:
    return "TORCHPULSE_TRIAL" in os.environ


def _value_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _text(name: str) -> str:
    value = _statuses[name].value
    return name if value is True else f"{name}={_value_text(value)}"


def _record(name: str) -> None:
    status = _statuses[name]
    reason = status.reason or (None if status.used else status.idle_reason)
    notes.Setting(name=name, value=_value_text(status.value), used=status.used, reason=reason).send()
