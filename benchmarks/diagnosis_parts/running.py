"""Runs the cases' scripts, one at a time, and leaves all that judging needs in a folder for each case.

Starting PyTorch takes longer than most cases. So a script for the CPU runs in a fork of a process that has imported
it. A fork cannot use a GPU, so those scripts get new processes, which start together and then wait for their turns.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import child
from .cases import Case

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "benchmarks/diagnosis_cases"
EXECUTABLE = os.environ.get("TORCHPULSE_EXECUTABLE") or shutil.which("torchpulse") or str(ROOT / "build/bin/torchpulse")
OUTCOME_NAME = "outcome.json"
_LIMIT_S = 120
_CORES = os.cpu_count() or 1


@dataclass(frozen=True)
class Job:
    folder: Path
    script: str
    recorded: bool


def jobs_of(case: Case, folder: Path, repeats: int) -> list[Job]:
    jobs = [Job(folder / "recorded", case.script, True)]
    if case.fixed_script and case.sound_after_fix:
        jobs.append(Job(folder / "fixed", case.fixed_script, True))
    if case.fixed_script and case.gain:
        for repeat in range(1, repeats + 1):
            jobs.append(Job(folder / f"timed-{repeat}", case.script, False))
            jobs.append(Job(folder / f"timed-{repeat}-fixed", case.fixed_script, False))
    return jobs


def run_cases(cases: list[Case], root: Path, repeats: int, fresh: bool) -> Iterator[Case]:
    """Yields each case when it is done. With `fresh`, `torchpulse run` records, and not `torchpulse.record()`."""
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", TORCHPULSE_PYTHON=sys.executable)
    wave: dict[Case, list[Job]] = {}
    for case in cases:
        folder = root / case.label
        folder.mkdir(parents=True)
        if missing := [need for need in case.needs if not _has(need)]:
            _write_outcome(folder, skipped=f"it needs {' and '.join(missing)}")
            yield case
            continue
        jobs = jobs_of(case, folder, repeats)
        for job in jobs:
            job.folder.mkdir()
            (job.folder / child.SCRIPT_NAME).write_text(job.script)
            shutil.copy(CASES / "common.py", job.folder)
        if case.device == "cpu":
            _run_in_forks(case, jobs, fresh)
            yield case
            continue
        wave[case] = jobs
        if sum(map(len, wave.values())) >= 2 * _CORES:
            yield from _run_in_new_processes(wave, fresh)
            wave = {}
    yield from _run_in_new_processes(wave, fresh)


@functools.cache
def _has(need: str) -> bool:
    if need == "cuda":
        return bool(shutil.which("nvidia-smi")) and _succeeds(["nvidia-smi", "-L"])
    if need == "mps":
        return sys.platform == "darwin" or _succeeds([*_prefix("mps"), "--prepare"])
    return sys.platform == need or importlib.util.find_spec(need) is not None


def _succeeds(words: list[str]) -> bool:
    return subprocess.run(words, stdout=subprocess.DEVNULL).returncode == 0


def _prefix(device: str) -> list[str]:
    return [str(ROOT / "scripts/simulated-mac")] if device == "mps" and sys.platform != "darwin" else []


def _write_outcome(folder: Path, **fields: object) -> None:
    (folder / OUTCOME_NAME).write_text(json.dumps({"cores": _CORES, **fields}) + "\n")


def _run_in_turn(case: Case, jobs: list[Job], start: Callable[[Job], int]) -> None:
    began = time.monotonic()
    statuses = {job.folder.name: _wait(start(job)) for job in jobs}
    simulated = bool(_prefix(case.device))
    _write_outcome(jobs[0].folder.parent, statuses=statuses, simulated=simulated, elapsed_s=time.monotonic() - began)


def _run_in_forks(case: Case, jobs: list[Job], fresh: bool) -> None:
    def start(job: Job) -> int:
        return (
            _start_command(case, job) if fresh and job.recorded else _fork(job.folder, child.run_script, job.recorded)
        )

    def run_all() -> None:
        # Being ended must also end the script that is running.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if len(jobs) > 1:
            child.import_libraries(case.script)
        _run_in_turn(case, jobs, start)

    child.import_libraries("")
    # The libraries of one case stay out of the next one's processes.
    _wait(_fork(jobs[0].folder.parent, run_all), _LIMIT_S * (len(jobs) + 1))


def _run_in_new_processes(wave: dict[Case, list[Job]], fresh: bool) -> Iterator[Case]:
    waiting: dict[Job, subprocess.Popen[bytes]] = {}

    def start(case: Case, job: Job) -> int:
        if job not in waiting:
            return _start_command(case, job)
        waiting[job].stdin.close()
        return waiting[job].pid

    try:
        for case, jobs in wave.items():
            for job in jobs:
                if not (fresh and job.recorded):
                    arguments = [str(job.folder), case.device, "recorded" if job.recorded else "plain"]
                    words = [*_prefix(case.device), sys.executable, child.__file__, *arguments]
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                    waiting[job] = subprocess.Popen(words, start_new_session=True, **pipes)
        # Nothing is timed while another process is still starting.
        for process in waiting.values():
            process.stdout.read()
        for case, jobs in wave.items():
            _run_in_turn(case, jobs, functools.partial(start, case))
            yield case
    finally:
        for process in waiting.values():
            process.kill()


def _start_command(case: Case, job: Job) -> int:
    words = [*_prefix(case.device), EXECUTABLE, "run", "--out", child.RUN_NAME, child.SCRIPT_NAME]
    return _fork(job.folder, os.execvp, words[0], words)


def _fork(folder: Path, work: Callable[..., object], *arguments: object) -> int:
    sys.stdout.flush()
    if (process := os.fork()) == 0:
        status = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            child.enter(folder)
            work(*arguments)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return process


def _wait(process: int, limit_s: float = _LIMIT_S) -> int | None:
    """Its exit status, or None if it ran out of time. Workers that it leaves behind are ended."""
    deadline = time.monotonic() + limit_s
    try:
        while time.monotonic() < deadline:
            ended, status = os.waitpid(process, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            time.sleep(0.05)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process, signal.SIGTERM)
