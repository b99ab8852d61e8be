"""Has the probe time Metal's command buffers (src/trace/metal_hook.h), for as long as there is no cause for doubt."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import time
from typing import NamedTuple

from torchpulse import _probe
from torchpulse._guest import notes

_PROOF = """
import importlib.util as util, sys
spec = util.spec_from_file_location("torchpulse._probe", sys.argv[1])
print(util.module_from_spec(spec).prove_buffer_hook() or "proved")
"""
_PROOF_PATIENCE_S = 10
_LAST_PATIENCE_S = 0.1
_FEWEST_TO_JUDGE, _MOST_UNTIMED = 50, 0.5


class Collected(NamedTuple):
    awaits_window: int
    is_in_flight: int
    buffers: int
    untimed: int


@functools.cache
def obstacle() -> str:
    """Tries the hook in a child process, where a crash does no harm. Empty if it works."""
    # In a bundled application, sys.executable would start the application again.
    if not sys.executable or getattr(sys, "frozen", False):
        return "there is no Python in which to try it"
    words = [sys.executable, "-I", "-S", "-c", _PROOF, _probe.__file__]
    try:
        child = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROOF_PATIENCE_S)
    except subprocess.TimeoutExpired:
        return "its trial in a child process did not end"
    except OSError as error:
        return f"it could not be tried in a child process: {error.strerror}"
    said = child.stdout.decode(errors="replace").strip()
    if child.returncode != 0 or not said:
        return "its trial in a child process crashed"
    return "" if said == "proved" else said


class CommandBuffers:
    def __init__(self) -> None:
        self.is_on = False
        # A trial of `tune` is judged by its step times alone.
        if os.environ.get("TORCHPULSE_GPU_TIMING") == "sensors" or "TORCHPULSE_TRIAL" in os.environ:
            return
        problem = obstacle() or _probe.watch_buffers()
        self.is_on = not problem
        if problem:
            self._say(problem)

    @staticmethod
    def _say(problem: str) -> None:
        notes.HookFailed(hook="Metal's command buffers", error=f"{problem}; the GPU's time is from its counters").send()

    def collect(self) -> bool:
        """True while the buffers of a close look have yet to end."""
        if not self.is_on:
            return False
        seen = Collected(*_probe.collect_buffers(False))
        if seen.buffers >= _FEWEST_TO_JUDGE and seen.untimed > _MOST_UNTIMED * seen.buffers:
            self.is_on = False
            _probe.collect_buffers(True)
            self._say("most of them came without times")
        return self.is_on and bool(seen.awaits_window)

    def finish(self) -> None:
        """Metal reports a buffer a moment after its end."""
        deadline = time.monotonic() + _LAST_PATIENCE_S
        while self.is_on and Collected(*_probe.collect_buffers(False)).is_in_flight and time.monotonic() < deadline:
            time.sleep(0.001)
        if self.is_on:
            _probe.collect_buffers(True)
