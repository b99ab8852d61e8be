"""Notes the switches that slow every step down, such as anomaly detection or a profiler, as they go on and off."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from types import ModuleType

from torchpulse._guest import notes
from torchpulse._guest.user_code import Line
from torchpulse._recorder import source_search
from torchpulse._recorder.watchers import tallies
from torchpulse._recorder.watchers.watcher import Watcher

# The functions of torch._C that set a switch.
_SETTERS = {
    "anomaly": "set_anomaly_enabled",
    "cudnn-benchmark": "_set_cudnn_benchmark",
}
# With the values that switch each on. src/analysis/rules/debug_mode.cpp knows every name here.
_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": "1",
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "TORCH_DISTRIBUTED_DEBUG": "(?i)detail",
    "MTL_DEBUG_LAYER": "1",
    "MTL_SHADER_VALIDATION": "1",
}
# What a line that sets the switch looks like.
_SOURCES = {
    "anomaly": r"detect_anomaly\b(?!\s*[=(]\s*False)",
    "cudnn-benchmark": r"\bbenchmark\s*=(?!\s*False)",
    "torch-profiler": r"\bprofile\(|\bprofiler\s*=",
    "python-profiler": r"Profile\(|[pP]rofile\.run|setprofile\(|\bprofiler\s*=",
    "python-tracer": r"settrace\(|set_trace\(|breakpoint\(|snoop\b|LineProfiler\(|Coverage\(",
    "tracemalloc": r"tracemalloc\.start\(",
    **{variable: variable for variable in _VARIABLES},
}
_MOST_CHANGES = 30  # of one switch; an even number, so that one which keeps changing ends as off


def _python_is_profiled() -> bool:
    monitoring = getattr(sys, "monitoring", None)  # cProfile uses it from Python 3.12
    return sys.getprofile() is not None or bool(monitoring and monitoring.get_tool(monitoring.PROFILER_ID))


class Switches(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._on: set[str] = set()
        self._variables: set[str] = set()
        self._changes: Counter[str] = Counter()
        self._lines: dict[str, Line | None] = {}
        self._questions: dict[str, Callable[[], object]] = {}

    def attach(self) -> None:
        for name, setter in _SETTERS.items():
            tallies.hook(self.torch._C, setter, name)
        questions = {
            "anomaly": getattr(self.torch._C, "is_anomaly_enabled", None),
            "cudnn-benchmark": getattr(self.torch._C, "_get_cudnn_benchmark", None),
            "torch-profiler": getattr(self.torch.autograd, "_profiler_enabled", None),
            "python-profiler": _python_is_profiled,
            "python-tracer": sys.gettrace,
            "tracemalloc": lambda: "_tracemalloc" in sys.modules and sys.modules["_tracemalloc"].is_tracing(),
        }
        self._questions = {name: question for name, question in questions.items() if question is not None}

    def restart(self) -> None:
        self._variables = {name for name, on in _VARIABLES.items() if re.fullmatch(on, os.environ.get(name, ""))}

    def tick(self, step: int, memory_bytes: int) -> None:
        on = {name for name, question in self._questions.items() if question() not in (None, False)} | self._variables
        # A `with` block around the backward pass has ended by now.
        if line := tallies.last_line("anomaly"):
            self._lines["anomaly"] = line
            on.add("anomaly")
        for name in on ^ self._on:
            self._changes[name] += 1
            if self._changes[name] <= _MOST_CHANGES:
                notes.Switch(name=name, on=name in on).send(self._line(name) if name in on else None)
        self._on = on

    def _line(self, name: str) -> Line | None:
        called_at = tallies.last_line(name) or self._lines.get(name)
        return source_search.setting_line(_SOURCES[name], called_at) or called_at
