"""Runs of several loops, in real PyTorch."""

import csv
import json
from pathlib import Path

import pytest
from conftest import FIXTURES, Project


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("segments"))
    project.python(Path(__file__).with_name("segment_cases.py"))
    return project


def shape(report):
    return [(segment["kind"], segment["model"], segment["steps"]["count"]) for segment in report["segments"]]


@pytest.mark.parametrize(
    ("name", "segments", "count"),
    [
        ("sweep", [("training", "Linear", 20)] * 4, 80),
        ("folds", [("training", "Linear", 6)] * 3, 18),
        ("new_optimizer_for_each_epoch", [("training", "Linear", 60)], 60),
        ("reset_in_place", [("training", "Linear", 20)] * 3, 60),
        ("bare_tensors", [("training", None, 20)] * 3, 60),
        ("marked_by_the_script", [("training", "Linear", 20), ("training", "Head", 20)], 40),
        ("late_optimizer", [("training", "Linear", 2000), ("training", "Head", 5)], None),
        ("inference_first", [("inference", "Linear", 9), ("training", "Linear", 12)], 12),
        ("two_stages", [("inference", "Linear", 30), ("inference", "Head", 300)], 330),
        ("layers_called_directly", [("inference", "Net", 50)], 50),
    ],
)
def test_segments(runs, name, segments, count):
    report = runs.report(name)
    assert shape(report) == segments and report["missing"] == []
    # Which of late_optimizer's is the main one depends on their times.
    assert count is None or report["steps"]["count"] == count


def test_the_model_that_diverged_is_named(runs):
    (finding,) = (found for found in runs.report("sweep")["findings"] if found["id"] == "loss-not-finite")
    assert finding["segment"] == 2 and finding["evidence"].startswith("The 2nd of 4 models diverged.")


def test_only_the_loader_that_trains_is_said_to(runs):
    assert [loader["training"] for loader in runs.report("inference_first")["setup"]["loaders"]] == [0, 1]


def test_one_segment_is_shown_and_exported(runs):
    report = runs.report("two_stages", "--segment", 1)
    assert (report["steps"]["count"], report["steps"]["batch_size"]) == (30, 64)
    assert "one call of Linear" in runs.torchpulse("report", "two_stages", "--segment", 1).stdout
    assert "from 1 to 2" in runs.torchpulse("report", "two_stages", "--segment", 3, status=2).stderr

    def rows(*words):
        return list(csv.DictReader(runs.torchpulse("export", *words, "--to", "csv", "--out", "-").stdout.splitlines()))

    assert [row["segment"] for row in rows("folds")] == [number for number in "123" for _ in range(6)]
    assert len(rows("inference_first")) == 12 and len(rows("inference_first", "--segment", 1)) == 9


def test_calls_on_other_threads_are_counted(runs):
    report = runs.report("threads")
    (sentence,) = report["missing"]
    assert f"other threads ({100 - report['steps']['count']})" in sentence


def test_an_unknown_device_is_not_called_cpu(runs):
    report = runs.report("unknown_device")
    assert report["device"]["type"] == "xla" and report["gpu"]["busy"] is None
    assert "cannot read the device xla" in report["missing"][0]


def test_kept_events_give_the_same_run(project):
    project.write(
        "train.py",
        """
        import torch
        api_key = "sk-made-up-0123456789abcdef"
        for model in (torch.nn.Linear(4, 1), torch.nn.Linear(4, 2)):
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for x in torch.utils.data.DataLoader(torch.ones(40, 4), 4):
                model(x).square().mean().backward(); token = "hf_madeupmadeupmadeup01"
                optimizer.step()
        """,
    )
    project.torchpulse("run", "--keep-events", "--out", "first", "train.py")
    (project.folder / "train.py").unlink()
    assert "2 segments" in project.torchpulse("replay", "first/run.events", "--out", "again").stdout
    first, again = project.report("first"), project.report("again")
    for key in ("segments", "steps", "phases", "lines", "setup", "loss"):
        assert again[key] == first[key], key
    assert "madeup" not in (project.folder / "first/run.events").read_text().replace("-", "")
    assert "is no event" in project.torchpulse("replay", "first/run.db", "--out", "bad", status=2).stderr
    assert not (project.folder / "bad").exists()


@pytest.mark.parametrize("events", sorted((FIXTURES / "events").glob("*.events")), ids=lambda path: path.stem)
def test_recorded_loops(project, events):
    project.torchpulse("replay", events, "--out", "run")
    report, expected = project.report("run"), json.loads(events.with_suffix(".json").read_text())
    assert [list(segment) for segment in shape(report)] == expected["segments"]
    assert [found["id"] for found in report["findings"] if found["severity"] != "info"] == expected["problems"]
    if "least_gpu_busy" in expected:
        assert report["gpu"]["busy"] >= expected["least_gpu_busy"]
