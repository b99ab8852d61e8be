"""Counts the script's costly habits. The findings name only those that a longer run would show beyond doubt."""

import functools
import os
import sys
import time
from collections import Counter
from typing import Any

import torch

from torchpulse._guest import patch, user_code
from torchpulse._recipe import cleanups


class Habits:
    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._seconds = dict.fromkeys(cleanups.SETTINGS, 0.0)
        self._since = time.perf_counter()
        self._sets_threads = self._detects_anomalies = False
        for name in cleanups.SETTINGS:
            for owner, attribute in cleanups.calls_of(name):
                patch.permanent.wrap(owner, attribute, functools.partial(self._count, name))
        patch.permanent.wrap(torch, "set_num_threads", self._set_threads)

    def _count(self, name: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        if user_code.caller(sys._getframe()) is None:
            return original(*args, **kwargs)
        began = time.perf_counter()
        result = original(*args, **kwargs)
        self._calls[name] += 1
        self._seconds[name] += time.perf_counter() - began
        return result

    def _set_threads(self, original: Any, count: int) -> None:
        self._sets_threads |= user_code.caller(sys._getframe()) is not None
        original(count)

    def restart(self) -> None:
        self._calls.clear()
        self._seconds, self._since = dict.fromkeys(self._seconds, 0.0), time.perf_counter()

    def see_backward(self) -> None:
        self._detects_anomalies = torch.is_anomaly_enabled()

    def facts(self, steps: int) -> dict[str, Any]:
        rates = {name: self._calls[name] / steps if self._calls[name] > 1 else 0.0 for name in cleanups.SETTINGS}
        return {
            **rates,
            **{f"{name}_share": spent / (time.perf_counter() - self._since) for name, spent in self._seconds.items()},
            "detects_anomalies": self._detects_anomalies,
            "blocks_launches": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "sets_threads": self._sets_threads,
            "usable_cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        }
