"""Collects the model calls of the script's first step, then has each replayed on the GPU and on the CPU."""

import atexit
import threading
from types import ModuleType
from typing import Any

from torchpulse._check import trace_log
from torchpulse._guest import patch

# A script that never calls backward has shown its models by then.
_MOST_CALLS = 64


def start() -> None:
    trace_log.report_uncaught_errors()


class _FirstStep:
    def __init__(self) -> None:
        self.calls: dict[int, tuple] = {}
        self.count = 0
        self.depth = 0
        self.replaying = False

    def call(self, real: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        import torch

        from torchpulse._check import replay

        if self.replaying or threading.current_thread() is not threading.main_thread():
            return real(module, *args, **kwargs)
        if self.depth == 0 and next(module.parameters(), None) is not None and not torch.utils.data.get_worker_info():
            # A call in training replaces one from a sanity check before it.
            if id(module) not in self.calls or torch.is_grad_enabled():
                self.calls[id(module)] = (module, replay.copy_to((args, kwargs), "cpu"), trace_log.here())
            self.count += 1
        self.depth += 1
        try:
            result = real(module, *args, **kwargs)
        finally:
            self.depth -= 1
        if self.depth == 0 and self.count >= _MOST_CALLS:
            self.finish()
        return result

    def finish(self) -> None:
        from torchpulse._check import replay

        if self.calls and not self.replaying:
            self.replaying = True
            replay.compare_all(list(self.calls.values()))
            trace_log.stop()


def attach(torch: ModuleType) -> None:
    trace_log.write("torch", version=str(torch.__version__))
    step = _FirstStep()

    def finishing_first(backward: Any, /, *args: Any, **kwargs: Any) -> None:
        step.finish()
        backward(*args, **kwargs)

    # A global hook cannot see keyword arguments.
    patch.permanent.wrap(torch.nn.Module, "_call_impl", step.call)
    for owner in (torch.Tensor, torch.autograd):
        patch.permanent.wrap(owner, "backward", finishing_first)
    atexit.register(step.finish)
    trace_log.write("attached")
