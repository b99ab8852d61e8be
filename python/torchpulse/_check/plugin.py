"""Runs the script on the CPU while it believes that it has a Mac's GPU."""

import os
from importlib.util import find_spec
from types import ModuleType

from torchpulse._check import trace_log


def start() -> None:
    trace_log.report_uncaught_errors()


def attach(torch: ModuleType) -> None:
    generator = find_spec("torchgen")
    trace_log.write(
        "torch",
        version=str(torch.__version__),
        torchgen=os.path.dirname(generator.origin) if generator and generator.origin else None,
        # PyTorch reads it as it loads, and never again.
        fallback=os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK"),
    )
    from torchpulse._check import cuda, mac, steps

    mac.pretend()
    cuda.stand_in()
    steps.stop_when_nothing_is_new()
    trace_log.write("attached")
