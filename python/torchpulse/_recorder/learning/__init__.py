"""Observes whether the model learns. src/analysis/learning.h judges what is noted here."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType

from torchpulse._recorder.watchers.watcher import Watcher


def watchers() -> list[Callable[[ModuleType], Watcher]]:
    # A trial of `tune` is timed over a few steps, and is judged by its losses.
    if "TORCHPULSE_TRIAL" in os.environ:
        return []
    if os.environ.get("TORCHPULSE_FIND_NAN", "").isdecimal():
        from torchpulse._recorder.learning.nan_search import NanSearch

        return [NanSearch]
    from torchpulse._recorder.learning.looks import LearningLooks

    return [LearningLooks]
