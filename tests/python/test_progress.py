"""The total of a script's loops is right, or it is not shown."""

import json
from pathlib import Path

import pytest
from conftest import Project

CASES = Path(__file__).with_name("progress_cases.py")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("progress"))
    project.found = json.loads(project.python(CASES).stdout)
    return project


def test_no_claim_on_the_way_is_wrong(recorded):
    for name, case in recorded.found["cases"].items():
        for total, at_most in filter(None, case["claims"]):
            assert total >= case["steps"] if at_most else total == case["steps"], (name, case)


def test_each_loop_gets_the_total_that_can_be_known(recorded):
    for name, case in recorded.found["cases"].items():
        progress = recorded.report(name)["progress"]
        kind = "nothing" if progress is None else "at most" if progress["at_most"] else "exact"
        assert kind == case["expected"], (name, case)
        if kind == "exact":
            assert (progress["steps"], progress["total_steps"]) == (case["steps"], case["steps"]), name


def test_none_of_the_scripts_code_is_called_and_no_hook_fails(recorded):
    assert recorded.found["calls"] == []
    assert recorded.report("a_total_behind_a_property")["missing"] == []
