"""What tune must gain on an NVIDIA GPU, by each script's own stopwatch. Those marked long take minutes each."""

import json
import runpy

import pytest
from conftest import ROOT

benchmark = runpy.run_path(str(ROOT / "benchmarks/tune_gain.py"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "rival", "least"),
    [
        ("full_precision", "fixed", 1.15),
        ("images", "fixed", 0.95),
        ("polyfit", "plain", 1.3),
        ("small_batch", "plain", 1.3),
        ("healthy", "plain", 0.99),
    ],
)
def test_reference_workload(name, rival, least, tmp_path):
    result, rates = benchmark["measure"](name, tmp_path)
    print(benchmark["line"](name, result, rates))
    assert rates["tuned"] >= least * rates[rival]
    assert result["speedup"] == pytest.approx(rates["tuned"] / rates["plain"], rel=0.15)
    assert name != "polyfit" or result["settings"]["device"] == "cpu"


@pytest.mark.parametrize("file", ["tune_settings_cases.py", "worker_cases.py"])
def test_each_setting(project, file):
    result = project.python(ROOT / "tests/python" / file)
    assert all(json.loads(result.stdout).values()), result.stderr


@pytest.mark.parametrize(
    "file",
    [
        "graph_cases.py",
        "graph_loop_cases.py",
        "graph_value_cases.py",
        "graph_method_cases.py",
        "graph_memory_cases.py",
    ],
)
def test_graphs_work_or_fall_back(project, file):
    faults = json.loads(project.python(ROOT / "tests/python" / file).stdout)
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("precision", ["bf16", "fp16", "tf32"])
def test_a_recipe_trains_as_the_script_does(project, precision):
    settings = {"precision": precision, "fused_optimizer": True, "autograd_multithreading": False}
    project.write("recipe.json", json.dumps({"settings": settings}))
    script = [ROOT / "examples/small_batch.py", "--fixed", "--steps", "100"]
    plain, tuned = (
        json.loads(project.torchpulse("run", *words, *script).stdout) for words in ([], ["--recipe", "recipe.json"])
    )
    print(precision, plain, tuned)
    assert tuned["loss"] == pytest.approx(plain["loss"], rel=0.1) and tuned["loss"] != plain["loss"]
