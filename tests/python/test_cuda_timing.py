"""Kernel windows and CUDA graphs, without a GPU. Each kernel takes 0.2 ms, so a step's GPU time is known."""

import json
import sys
from pathlib import Path

import pytest
from conftest import BUILD, Project

CUPTI = BUILD / "tests/cpp/fake_cupti/libcupti.so"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUPTI is only for Linux")


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    if not CUPTI.exists():
        pytest.skip(f"{CUPTI} is not built; scripts/test builds it")
    project = Project(tmp_path_factory.mktemp("cuda"))
    project.results = json.loads(project.python(Path(__file__).with_name("cuda_cases.py"), CUPTI).stdout)
    return project


def kernels_in_step(figures):
    return figures["gpu"]["busy"] * figures["steps"]["mean_ms"] / 0.2


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("plain", 1),
        ("accumulate 5", 5),
        ("accumulate 16", 16),
        ("evaluate, accumulate 4", 4),
        ("evaluate, accumulate 16", 16),
        ("two optimizers", 2),
    ],
)
def test_a_window_holds_whole_steps(loops, name, kernels):
    report = loops.report(name)
    assert (report["steps"]["count"], report["gpu"]["source"]) == (20, "kernels")
    assert kernels_in_step(report) == pytest.approx(kernels)
    assert not loops.results[name]["attached"]
    assert report["missing"] == []


@pytest.mark.parametrize(("name", "kernels"), [("sweep", [1, 3]), ("evaluate, accumulate 16", [1, 16])])
def test_each_segment_has_a_look_of_its_own(loops, name, kernels):
    assert [kernels_in_step(segment) for segment in loops.report(name)["segments"]] == pytest.approx(kernels)


def test_replays_of_a_graph_are_steps(loops):
    report = loops.report("graphed")
    steps = report["steps"]
    assert (steps["count"], steps["source"], steps["batch_size"]) == (303, "optimizer", 8)
    assert report["loss"]["last"] == loops.results["graphed"]["loss"]
    assert [segment["model"] for segment in report["segments"]] == ["Linear"]
    assert [line["calls"] for line in report["lines"] if line["call"] == "replay"] == [300]
    assert not loops.results["graphed"]["attached"]
    (segment,) = loops.report("graph without a model")["segments"]
    assert (segment["steps"]["count"], segment["step"]) == (50, "one call of CUDAGraph")


@pytest.mark.parametrize("name", ["traced graph", "traced graph, after a look"])
def test_graphs_are_traced_only_if_cupti_may_stay(loops, name):
    assert loops.report("graphed")["gpu"]["source"] != "kernels" and loops.results["plain"]["finalized"]
    report = loops.report(name)
    assert report["gpu"]["source"] == "kernels" and kernels_in_step(report) == pytest.approx(1)
    assert [(line["operator"], line["share"]) for line in report["gpu"]["lines"]] == [("CUDA graph", pytest.approx(1))]
    assert not loops.results[name]["attached"] and not loops.results[name]["finalized"]
