"""The probe runs none of the script's code, and changes nothing that the script can see."""

import importlib.util
import json
from pathlib import Path

import pytest
from conftest import Project


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("guest"))
    project.results = json.loads(project.python(Path(__file__).with_name("guest_cases.py")).stdout.splitlines()[-1])
    return project


@pytest.mark.parametrize(
    "name",
    ["lengths", "overrides", "function_mode", "parameter_subclass", "lifetimes", "swapped_parameters", "tracing"],
)
def test_the_script_sees_the_same(scripts, name):
    plain, recorded = scripts.results[name]
    assert recorded == plain
    report = scripts.report(name)
    assert report["steps"]["count"] >= 6 and report["setup"]["models"] and report["missing"] == []
    assert {segment["kind"] for segment in report["segments"]} == {"training"}


def test_a_length_that_only_the_script_knows_is_counted(scripts):
    assert [loader["length"] for loader in scripts.report("lengths")["setup"]["loaders"]] == [6, 8, 5]


@pytest.mark.skipif(not importlib.util.find_spec("gevent"), reason="gevent is not installed")
def test_under_gevent_and_across_a_fork(project):
    project.write(
        "train.py",
        """
        from gevent import monkey; monkey.patch_all()
        import os, time, torch
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(20):
            model(torch.randn(2, 4)).sum().backward()
            optimizer.step()
            time.sleep(0.001)
            if step == 10 and monkey.get_original("os", "fork")() == 0:
                os._exit(0)
        print("done")
        """,
    )
    result = project.torchpulse("run", "train.py", timeout=120)
    assert result.stdout == "done\n" and "multi-threaded" not in result.stderr
    assert project.report()["steps"]["count"] == 20
