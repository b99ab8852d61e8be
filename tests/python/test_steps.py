"""Steps are found with no edit, in real PyTorch."""

import json
from pathlib import Path

import pytest
from conftest import Project


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("loops"))
    project.results = json.loads(project.python(Path(__file__).with_name("loop_cases.py")).stdout.splitlines()[-1])
    return project


@pytest.mark.parametrize(
    ("name", "count", "source", "batch_size"),
    [
        ("accumulation", 4, "optimizer", 12),
        ("time_first", 5, "optimizer", 5),
        ("gan", 9, "optimizer", 4),
        ("lbfgs", 3, "optimizer", 4),
        ("subclassed_optimizer_that_once_raises", 7, "optimizer", 4),
        ("by_hand", 12, "backward", 4),
        ("no_autograd", 7, "read", None),
        ("skipped_by_the_scaler", 12, "optimizer", 4),
        ("epochs", 36, "optimizer", 4),
        ("explicit", 6, "explicit", 100),
    ],
)
def test_steps(loops, name, count, source, batch_size):
    loss = loops.results[name]
    if loss == "absent":
        pytest.skip("this PyTorch has no GradScaler for the CPU")
    report = loops.report(name)
    steps = report["steps"]
    assert (steps["count"], steps["source"], steps["batch_size"]) == (count, source, batch_size)
    assert sum(report["phases"].values()) == pytest.approx(1)
    assert report["loss"]["last"] == loss if loss is not None else report["loss"]["last"] > 0
    assert report["missing"] == []


def test_the_probe_counts_short_steps_as_the_recorder_does(loops):
    counted, true = zip(*loops.results["short_steps"], strict=True)
    assert counted == true and true[-1] > 100
    assert loops.report("short_steps")["steps"]["count"] == 600


def test_phases_lines_and_settings(loops):
    report = loops.report("epochs")
    used = {phase for phase, share in report["phases"].items() if share > 0}
    assert used == {"data", "forward", "backward", "optimizer", "evaluation", "checkpoint", "other"}
    source = Path(__file__).with_name("loop_cases.py").read_text().splitlines()
    save = next(line for line in report["lines"] if line["call"] == "save")
    assert "torch.save" in source[save["location"]["line"] - 1] and save["calls"] == 3
    assert report["setup"]["models"][0]["autocast"] == "bfloat16"
    assert report["setup"]["shapes"][0]["text"] == "4x4"
    assert [loader["training"] for loader in report["setup"]["loaders"]] == [1, 0]


def test_a_buffer_that_fills_is_named_and_is_no_leak(loops):
    (finding,) = (found for found in loops.report("replay_buffer")["findings"] if found["id"] == "memory-growth")
    assert finding["severity"] == "info" and "`buffer`" in finding["evidence"]


def test_the_python_calls(loops):
    report = loops.report("explicit")
    assert report["scalars"].items() >= {"rate": 5, "tensor": 2, "learning_rate": 0.01}.items()
    assert report["phases"]["data"] > 0 and report["named_phases"]["两 updates"] > 0
    assert loops.results["memory"]["process_bytes"] > 0
    assert (loops.results["memory"]["allocated_bytes"] is None) == (loops.results["device"] == "cpu")


def test_torch_compile_makes_the_same_graphs(loops):
    assert loops.results["compiled"] == loops.results["compiled, unrecorded"]
    assert loops.results["compiled"][0]
    assert loops.report("compiled")["steps"]["count"] == 12
