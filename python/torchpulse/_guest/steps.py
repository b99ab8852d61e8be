"""Tells plug-ins when a step ends."""

from __future__ import annotations

from collections.abc import Callable

from torchpulse import _probe

step_callbacks: list[Callable[[], object]] = []


def on_step(callback: Callable[[], object]) -> None:
    """Call `callback()`, muted, on the training thread once in every step. What it raises reaches the script."""
    step_callbacks.append(callback)
    _probe.tick_soon()
