"""Times a stretch of the script's steps, keeps their losses, and ends the script, as src/tune/runner.cpp plans."""

import atexit
import json
import os
import random
import signal
import sys
import time
from typing import Any

from torchpulse._guest import guard, patch, steps
from torchpulse._guest.imports import after_import
from torchpulse._recipe import status
from torchpulse._recorder import lifecycle

_SEED, _OTHER_SEED = 0, 7919


def _plan() -> Any:
    return json.loads(os.environ["TORCHPULSE_TRIAL"])


def _report(result: dict[str, Any]) -> None:
    with open(_plan()["result"], "w") as file:
        json.dump(result, file)


def _unlink_semaphores() -> None:
    """Those of spawned workers have names, and would stay until the machine restarts."""
    finalizers = getattr(sys.modules.get("multiprocessing.util"), "_finalizer_registry", {})
    for finalizer in list(finalizers.values()):
        if getattr(finalizer._callback, "__qualname__", "") == "SemLock._cleanup":
            finalizer()


def _end_command() -> None:
    """What the script would do after training, or a shell after the script, must not happen."""
    lifecycle.finish()
    _unlink_semaphores()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.killpg(0, signal.SIGTERM)
    os._exit(0)


def _refuse_distributed(world_size: int) -> None:
    if world_size > 1:
        _report({"world_size": world_size})
        _end_command()


def start() -> None:
    _refuse_distributed(int(os.environ.get("WORLD_SIZE") or 1))
    random.seed(_SEED)
    after_import("numpy.random", lambda module: module.seed(_SEED))


def attach(torch: Any) -> None:
    plan = _plan()
    if plan["reseed"] == "all":
        for module in (torch, torch.random):
            patch.permanent.wrap(module, "manual_seed", lambda original, seed: original(int(seed) ^ _OTHER_SEED))
    torch.manual_seed(_SEED)  # for a script that sets none
    trial = _Trial(torch, plan)
    steps.on_step(trial.on_step)
    atexit.register(trial.on_exit)


class _Trial:
    def __init__(self, torch: Any, plan: dict[str, Any]) -> None:
        from torchpulse._trial.observer import Observer

        self._torch, self._plan, self._pid = torch, plan, os.getpid()
        self._observer = Observer(plan["awaits_training"])
        self._steps = 0
        self._attached_at = self._first_step_at = self._last_step_at = time.perf_counter()
        self._warm: tuple[int, float] | None = None

    def _now(self) -> float:
        """The host runs ahead of a GPU."""
        torch = self._torch
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
        return time.perf_counter()

    def on_step(self) -> None:
        count = self._observer.end_step()
        if count == 0:
            return
        self._steps = count
        self._last_step_at = now = time.perf_counter()
        plan = self._plan
        if self._steps == 1:
            self._after_first_step(now)
        if self._warm is None:
            if self._steps >= plan["warmup_steps"] or now - self._first_step_at >= plan["warmup_s"]:
                self._warm = (self._steps, self._now())
            return
        steps, seconds = self._steps - self._warm[0], now - self._warm[1]
        enough = steps >= plan["least_steps"] and seconds >= plan["least_s"]
        if enough or (steps >= 3 and seconds >= plan["most_s"]):
            self._finish(self._now(), stopped=True)
            _end_command()

    def _after_first_step(self, now: float) -> None:
        self._first_step_at, self._warm = now, None
        distributed = self._torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            _refuse_distributed(distributed.get_world_size())
        if self._plan["reseed"] == "after-first-step":
            random.seed(_OTHER_SEED)
            self._torch.manual_seed(_OTHER_SEED)
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed(_OTHER_SEED)

    def on_exit(self) -> None:
        if self._steps > 0 and os.getpid() == self._pid:
            self._finish(self._last_step_at, stopped=False)

    def _finish(self, end: float, stopped: bool) -> None:
        warmup_steps, start = self._warm or (self._steps, end)
        status.settle()
        with guard.muted():
            _report(
                {
                    "stopped": stopped,
                    "steps": self._steps,
                    "warmup_steps": warmup_steps,
                    "warm_at_s": start - self._attached_at,
                    "timed_s": end - start,
                    "losses": self._observer.losses(),
                    "warnings": status.warnings,
                    **self._observer.facts(),
                }
            )
