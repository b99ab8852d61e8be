"""The scoreboard of benchmarks/diagnosis.py counts a wrong answer as a miss, and some of its faults are found."""

import shutil
import sys

import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from diagnosis_parts import tables  # noqa: E402
from diagnosis_parts.cases import read_case, select_cases  # noqa: E402
from diagnosis_parts.judging import Score  # noqa: E402

FAULT = '''
"""A pause.

Finding: slow-line or stalled
Says: sleep
Never says: batch size
Fix: sleep(1) => pass
Gain: required
"""

sleep(1)  # fault
step()  # shows
'''


def finding(file="/any/train.py", line=10, **changes):
    right = {"id": "slow-line", "severity": "warning", "evidence": "In sleep.", "advice": "", "expected_speedup": 2.4}
    return {**right, "location": {"file": file, "line": line}, **changes}


@pytest.fixture
def fault(project):
    return read_case(project.write("slow/pause.py", FAULT))


def test_the_script_that_runs_keeps_its_lines_and_holds_no_answer(fault):
    assert fault.script == "\n" * 9 + "sleep(1)\nstep()\n"
    assert fault.fixed_script == "\n" * 9 + "pass\nstep()\n"


def test_each_wrong_answer_is_a_miss(fault):
    def misses(*findings, **fields):
        return Score(fault, findings=list(findings), measured_gain=2.0, **fields).misses

    assert misses(finding()) == misses(finding(line=11, id="stalled", expected_speedup=1.6)) == []
    assert misses(verdict="Healthy.") == ["no finding", "called healthy"]
    assert misses(finding(id="gc-pauses"), finding()) == ["gc-pauses comes first, not slow-line or stalled"]
    assert misses(finding(severity="info")) == ["slow-line is only info"]
    assert misses(finding(evidence="Slow.")) == ["slow-line does not say /sleep/"]
    assert misses(finding(advice="Raise the batch size.")) == ["slow-line says /batch size/"]
    assert misses(finding(line=9)) == misses(finding(file="common.py")) == ["wrong line"]
    assert misses(finding(expected_speedup=2.6)) == ["gain off by +30%"]
    assert misses(finding(expected_speedup=None)) == ["no gain"]
    assert misses(finding(), findings_after_fix=[finding()]) == ["slow-line after the fix"]


def test_a_sound_script_may_have_info_but_no_warning(project):
    sound = read_case(project.write("sound/plain.py", '"""Nothing is wrong."""\n'))
    assert Score(sound, findings=[finding(severity="info")]).misses == []
    assert Score(sound, findings=[finding()]).misses == ["false warning slow-line"]
    assert Score(sound, error="no step was recorded").misses == ["no step was recorded"]


def test_the_page_has_a_place_for_each_group_and_keeps_those_that_did_not_run():
    page = (ROOT / "docs/diagnosis.md").read_text()
    cases = select_cases(ROOT / "benchmarks/diagnosis_cases", [])
    updated = tables.updated_page(page, [Score(case, error="failed") for case in cases])
    assert updated.count("**did not run**") == len(cases)
    assert all(f"| `{case.group}` | 0 of " in updated.replace(" |  |  |  |", " |") for case in cases)
    assert tables.updated_page(page, [Score(case, skipped="it needs cuda") for case in cases]) == page


@pytest.mark.parametrize(
    "name",
    [
        "slow/gc_collect_each_step",
        "slow/anomaly_detection_left_on",
        "slow/slow_getitem",
        "slow/padded_to_the_limit",
        "slow/logger_blocks_periodically",
        "slow/hang_ends_in_timeout",
        "reports/priorities_one_by_one",
    ],
)
def test_a_fault_has_its_cause_and_its_line(project, name):
    cases = ROOT / "benchmarks/diagnosis_cases"
    case = read_case(cases / f"{name}.py")
    shutil.copy(cases / "common.py", project.folder)
    (project.folder / "train.py").write_text(case.script)
    project.torchpulse("run", "train.py", status=int(case.ends_in_error))
    report = project.report()
    score = Score(case, findings=report["findings"])
    assert score.wrong_cause is None and score.line != "wrong" and not report["healthy"], report["findings"]
