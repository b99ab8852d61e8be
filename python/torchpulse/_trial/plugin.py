"""Times a stretch of the script's steps, keeps their losses, and ends the script, as src/tune/runner.cpp plans."""

import array
import atexit
import json
import os
import random
import signal
import sys
import time
from gc import collect
from typing import Any

from torchpulse import _probe
from torchpulse._guest import guard, patch, ranks, steps
from torchpulse._guest.imports import after_import
from torchpulse._recipe import status
from torchpulse._recipe.graphs.upkeep import Spent
from torchpulse._recorder import lifecycle
from torchpulse._trial import bytecode
from torchpulse._trial.stopwatch import Stopwatch

_SEED, _OTHER_SEED = 0, 7919
_WARMUP_REQUESTS = 2
_PAUSE_S, _PAUSE_STEPS = 0.2, 4  # as src/tune/pauses.cpp has them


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
    _refuse_distributed(ranks.announced()[1])
    bytecode.share(os.environ["TORCHPULSE_BYTECODE"])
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
        from torchpulse._trial.agreement import Agreement
        from torchpulse._trial.duels import Duels
        from torchpulse._trial.generation import Generation
        from torchpulse._trial.observer import Observer

        self._torch, self._plan, self._pid = torch, plan, os.getpid()
        self._observer = Observer(plan["awaits_training"])
        self._watch, self._agreement = Stopwatch(torch), Agreement()
        self._duels = Duels(torch, plan, self._observer.latest_loss) if plan["duels"] else None
        self._generation = Generation(self._observer.count_anew, self._end_step)
        self._steps = self._prepared_at = self._prepared = 0
        self._attached_at = self._first_step_at = self._last_step_at = time.perf_counter()
        self._compiled_before_s = self._compiled_until_warm_s = bytecode.Compiling.seconds
        self._warmup_steps: int | None = None
        self._times = array.array("d")  # of the timed steps, on the host
        self._has_paused = False
        if self._duels:
            _probe.delay_looks(sys.maxsize)
            lifecycle.keep_quiet()

    def _times_requests(self) -> bool:
        return self._generation.has_begun and _probe.step_source() in ("none", "forward")

    def on_step(self) -> None:
        if not self._times_requests():
            self._end_step()

    def _end_step(self) -> None:
        count = self._observer.end_step()
        if count == 0:
            return
        self._steps = count
        now = time.perf_counter()
        took, self._last_step_at = now - self._last_step_at, now
        if count == 1:
            self._after_first_step()
            now = self._first_step_at
        if self._duels:
            if not next(self._duels.steps, False):
                self._finish(None, stopped=True)
        elif self._warmup_steps is None:
            self._warm_up(now)
        elif self._is_done(took, now):
            self._finish(self._watch.stop() / len(self._times), stopped=True)
        else:
            self._watch.mark(len(self._times), now)

    def _warm_up(self, now: float) -> None:
        plan = self._plan
        if self._steps == 2:
            self._agreement.collect(False)
        if Spent.count != self._prepared:
            self._prepared, self._prepared_at = Spent.count, self._steps
        is_preparing = self._prepared_at >= max(self._steps - 1, 1) and self._steps < 2 * plan["warmup_steps"]
        enough = min(plan["warmup_steps"], _WARMUP_REQUESTS) if self._times_requests() else plan["warmup_steps"]
        if (self._steps >= enough and not is_preparing) or now - self._first_step_at >= plan["warmup_s"]:
            self._warmup_steps, self._compiled_until_warm_s = self._steps, bytecode.Compiling.seconds
            lifecycle.keep_quiet()
            self._watch.start()
            self._last_step_at = self._watch.started_at

    def _is_done(self, took: float, now: float) -> bool:
        plan, seconds = self._plan, now - self._watch.started_at
        self._times.append(took)
        count = len(self._times)
        self._has_paused |= count > 1 and took > _PAUSE_S + _PAUSE_STEPS * (seconds - took) / (count - 1)
        if self._steps == plan["last_step"]:
            return True
        enough = count >= plan["least_steps"] and seconds >= plan["least_s"]
        if not enough and (count < 3 or seconds < plan["most_s"]):
            return False
        if seconds < 2 * plan["pause_wait_s"] and self._observer.has_just_begun_a_second_epoch(self._steps - count):
            return False
        time_left = plan["pause_wait_s"] - seconds
        return self._has_paused or time_left <= 0 or not self._observer.expects_pause(time_left * count / seconds)

    def _after_first_step(self) -> None:
        collect()  # the one that the imports have made due could fall into the timed steps, and is as long as those
        self._first_step_at, self._warmup_steps, self._times = time.perf_counter(), None, array.array("d")
        self._agreement.collect(self._plan["compares"] and not self._times_requests())
        _refuse_distributed(ranks.group_size(self._torch))
        if self._plan["reseed"] == "after-first-step":
            random.seed(_OTHER_SEED)
            self._torch.manual_seed(_OTHER_SEED)
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed(_OTHER_SEED)

    def on_exit(self) -> None:
        if self._steps > 0 and os.getpid() == self._pid:
            if self._duels:
                self._duels.send(is_cut=True)
            self._finish(self._watch.mean_step_to_the_mark(), stopped=False)

    def _finish(self, step_s: float | None, stopped: bool) -> None:
        status.settle()
        warm_at_s = (self._watch.started_at or self._last_step_at) - self._attached_at
        with guard.muted():
            result = {
                "stopped": stopped,
                "steps": self._steps,
                "warmup_steps": self._warmup_steps or self._steps,
                "warm_at_s": warm_at_s - (self._compiled_until_warm_s - self._compiled_before_s),
                "bytecode_s": self._compiled_until_warm_s,
                "timed_s": (step_s or 0.0) * len(self._times) or sum(self._times),
                "step_times_s": self._times.tolist(),
                "ending_s": time.perf_counter() - self._last_step_at,
                "losses": self._observer.losses(),
                "warnings": list(status.warnings),
                "agreement": [],
                "generates": self._times_requests(),
                **self._observer.facts(),
            }
            _report(result)
        if self._plan["compares"]:
            lifecycle.finish()  # these calls are no part of the run, nor of its peak of memory
            _report(
                result
                | {"agreement": self._generation.agreement() if result["generates"] else self._agreement.measure()}
            )
        if stopped:
            _end_command()
