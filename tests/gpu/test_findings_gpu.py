"""The diagnosis of each example on a real GPU, from kernel records and from the sensors alone, as on a Mac."""

import json

import pytest
from conftest import EXAMPLES

FIRST_FINDINGS = {
    "polyfit.py": "launch-bound",
    "images.py": "input-bound",
    "full_precision.py": "full-precision",
    "small_batch.py": "launch-bound",
    "chatty.py": "sync-bound",
    "checkpoints.py": "checkpoint-stall",
    "leak.py": "memory-growth",
    "healthy.py": None,
}
PREDICTED = ("images.py", "chatty.py", "checkpoints.py")


@pytest.mark.parametrize("name", FIRST_FINDINGS)
def test_first_finding_its_line_and_its_gain(project, name):
    script = EXAMPLES / name
    faults = [number for number, line in enumerate(script.read_text().splitlines(), 1) if "# the fault" in line]
    fixed = json.loads(project.python(script, "--fixed").stdout) if name in PREDICTED else None
    for timing in ("kernels", "sensors"):
        own = json.loads(project.torchpulse("run", "--gpu-timing", timing, script).stdout.splitlines()[-1])
        problems = [finding for finding in project.report()["findings"] if finding["severity"] != "info"]
        print(name, timing, [(finding["id"], finding["expected_speedup"]) for finding in problems])
        assert (problems[0]["id"] if problems else None) == FIRST_FINDINGS[name]
        if faults:
            assert [problems[0]["location"]["line"]] == faults
        if fixed:
            gain = own["step_ms"] / fixed["step_ms"]
            print(f"  measured gain {gain:.2f}")
            assert problems[0]["expected_speedup"] == pytest.approx(gain, rel=0.3)


def test_ops_accounts_for_the_step_and_changes_no_finding(project):
    print(project.torchpulse("run", "--ops", EXAMPLES / "healthy.py", "--steps", "100").stderr)
    report = project.report()
    ops = report["ops"]
    assert 0.1 < ops["share_of_peak"] < 1 and ops["peak_dtype"] == "bfloat16"
    total_ms = sum(operator["ms_per_step"] for operator in ops["operators"])
    print("operators", total_ms, "ms; step", report["steps"]["median_ms"], "ms")
    assert total_ms == pytest.approx(report["steps"]["median_ms"], rel=0.6)
    assert [finding for finding in report["findings"] if finding["severity"] != "info"] == []


def test_out_of_memory_is_explained(project):
    project.write(
        "train.py",
        """
        import time
        import torch

        model = torch.nn.Linear(4, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        kept, size = [], torch.cuda.mem_get_info()[0] // 100
        while True:
            model(torch.ones(4, device="cuda")).sum().backward()
            optimizer.step()
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            time.sleep(0.01)
        """,
    )
    print(project.torchpulse("run", "train.py", status=1).stderr)
    findings = {finding["id"]: finding for finding in project.report()["findings"]}
    assert next(iter(findings)) == "out-of-memory" and "growing" in findings["out-of-memory"]["evidence"]
    assert findings["memory-growth"]["location"]["line"] == 10
