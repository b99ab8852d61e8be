"""Whether a model learns, from real runs. The rules' thresholds are tested in tests/cpp/findings."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("learning_cases.py")
FINDINGS = {"not-learning", "stale-gradients", "wrong-mode", "loss-diverging", "output-not-finite", "loss-not-finite"}


def problems(report):
    return [finding for finding in report["findings"] if finding["id"] in FINDINGS and finding["severity"] != "info"]


def marked_line(script, mark):
    lines = enumerate(script.read_text().splitlines(), 1)
    return next((number for number, line in lines if line.endswith(f"# {mark}")), None)


def check_cases(project, seen_too_late=()):
    for name, (expected, phrase) in json.loads(project.python(CASES).stdout).items():
        report = project.report(name)
        found = problems(report)
        assert not [sentence for sentence in report["missing"] if "hook" in sentence], name
        assert [finding["id"] for finding in found] == ([expected] if expected else []), name
        if name in seen_too_late:
            assert "--find-nan" in found[0]["advice"], name
        elif expected:
            assert phrase in found[0]["evidence"], name
            assert marked_line(CASES, name) in (None, found[0]["location"]["line"]), name


def test_faults_are_named_and_sound_loops_are_left_alone(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    check_cases(project)


@pytest.mark.long
def test_the_same_on_the_simulated_mac(simulated_mac):
    # This loop never waits for the GPU, so its loss is read long after its step.
    check_cases(simulated_mac, seen_too_late=["root_of_zero"])


SEARCHED = """
    import sys
    import torch
    import torchpulse

    class Distance(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).mul(step != 12).square().sum(1).sqrt()  # root

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), Distance(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.25)
    for step in range(20):
        x = torch.ones(2, 4)
        # Neither a mask nor a NaN that is replaced reaches the loss.
        x = x.masked_fill(torch.eye(2, 4).bool(), float("-inf")).softmax(1) + (x * 0).div(0).nan_to_num()
        optimizer.zero_grad()
        model(x).mean().backward()
        if step == 0:
            print(torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm().item())
        if "own" in sys.argv:
            torchpulse.log(learning_rate=7.0)
        optimizer.step()
"""


def test_the_offered_search_names_the_operator_the_layer_and_the_line(project):
    script = project.write("train.py", SEARCHED)
    norm = float(project.torchpulse("run", "--out", "first", script, "own").stdout)
    report = project.report("first")
    assert report["scalars"] == {"learning_rate": 7, "gradient_norm": pytest.approx(norm)}
    assert "`torchpulse run --find-nan 2`" in problems(report)[0]["advice"]

    project.torchpulse("run", "--out", "second", "--find-nan", 2, script)
    (finding,) = problems(project.report("second"))
    assert "in step 12, when the gradient of sqrt in layer [1] (Distance)" in finding["evidence"]
    assert finding["location"]["line"] == marked_line(script, "root")
