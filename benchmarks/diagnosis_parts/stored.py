"""Reads a case's folder. The runs are diagnosed now, so a changed rule is scored without running a script again."""

from __future__ import annotations

import json
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

from .cases import Case
from .child import OUTPUT_NAME, RUN_NAME, SCRIPT_NAME
from .judging import Score
from .running import EXECUTABLE, OUTCOME_NAME, Job, jobs_of


class _Unusable(Exception):
    pass


def read_score(case: Case, folder: Path) -> Score:
    score = Score(case)
    if not folder.is_dir():
        score.skipped = "it has no stored run"
        return score
    try:
        _read(score, folder)
    except (_Unusable, OSError) as error:
        score.error = str(error)
    return score


def _read(score: Score, folder: Path) -> None:
    outcome = json.loads((folder / OUTCOME_NAME).read_text())
    if "skipped" in outcome:
        score.skipped = outcome["skipped"]
        return
    score.elapsed_s = outcome["elapsed_s"]
    jobs = jobs_of(score.case, folder, repeats=max(1, len(list(folder.glob("timed-*-fixed")))))
    for job in jobs:
        _check(job, outcome["statuses"], must_fail=score.case.ends_in_error and job.script == score.case.script)
    report, *after_fix = (_report(job) for job in jobs if job.recorded)
    score.machine = _machine(report, outcome)
    score.verdict, score.findings = report["verdict"], report["findings"]
    if after_fix:
        score.findings_after_fix = after_fix[0]["findings"]
    if times := [_step_ms(job) for job in jobs if not job.recorded]:
        pairs = zip(times[::2], times[1::2], strict=True)
        score.measured_gain = statistics.median(faulty / fixed for faulty, fixed in pairs)


def _output(job: Job) -> str:
    return (job.folder / OUTPUT_NAME).read_text(errors="replace")


def _check(job: Job, statuses: dict[str, int | None], must_fail: bool) -> None:
    name = job.folder.name
    if name not in statuses or (job.folder / SCRIPT_NAME).read_text() != job.script:
        raise _Unusable("the case has changed since it was run; run it again")
    if statuses[name] is None:
        raise _Unusable(f"`{name}` did not end in time")
    if (statuses[name] != 0) != must_fail:
        raise _Unusable(f"`{name}` ended with status {statuses[name]}: {' '.join(_output(job).splitlines()[-1:])}")


def _report(job: Job) -> dict[str, Any]:
    result = subprocess.run([EXECUTABLE, "report", "--json", job.folder / RUN_NAME], capture_output=True, text=True)
    if result.returncode != 0:
        raise _Unusable(result.stderr.strip())
    report = json.loads(result.stdout)
    # A run in which nothing was seen would pass for a sound one.
    if not report["steps"]["count"]:
        raise _Unusable(f"no step was recorded in `{job.folder.name}`")
    return report


def _step_ms(job: Job) -> float:
    """By the script's own stopwatch, without torchpulse."""
    found = re.search(r"^([\d.]+) ms a step$", _output(job), re.MULTILINE)
    if not found:
        raise _Unusable("the script printed no time; a case with `Gain:` needs a Stopwatch")
    return float(found[1])


def _machine(report: dict[str, Any], outcome: dict[str, Any]) -> str:
    if outcome["simulated"]:
        return "the simulated Mac"
    cores = f"{outcome['cores']} CPU cores"
    device = cores if report["device"]["type"] == "cpu" else f"{report['device']['name']} and {cores}"
    return f"{device} with PyTorch {report['run']['torch'].partition('+')[0]}"
