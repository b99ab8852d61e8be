"""What earlier releases stored still opens, and their JSON keys still hold what they held."""

import json

import pytest
from conftest import FIXTURES


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def test_a_run_of_format_1_is_reported_as_its_release_did(project):
    released = json.loads((FIXTURES / "format-1/images-report.json").read_text())
    report = project.report(FIXTURES / "gpu/images.db")
    now = dict(leaves(report))
    for path, value in leaves(released):
        if path[-1] in ("folder", "evidence", "advice"):
            assert isinstance(now[path], str)
        else:
            assert now[path] == (pytest.approx(value, rel=0.02) if isinstance(value, float) else value), path
    assert [segment["steps"] for segment in report["segments"]] == [report["steps"]]


def test_a_run_of_format_2(project):
    report = project.report(FIXTURES / "format-2")
    segments = [(segment["kind"], segment["model"], segment["steps"]["count"]) for segment in report["segments"]]
    assert segments == [("inference", "Linear", 12), ("training", "Linear", 12), ("training", "Linear", 12)]
    assert (report["findings"][0]["id"], report["findings"][0]["segment"]) == ("loss-not-finite", 3)
    lines = project.report(FIXTURES / "format-2", "--segment", 1)["lines"]
    assert {(line["location"]["line"], line["call"]) for line in lines} == {(7, "next"), (8, "forward")}


def test_a_recipe_of_format_1(project):
    recipe = FIXTURES / "format-1/recipe.json"
    resolved = project.json("tune", "--resolve", recipe)
    assert json.loads(recipe.read_text())["settings"].items() <= resolved["settings"].items()


def test_a_snapshot_of_format_1(project):
    (gpu,) = project.json("top", "--once", "--json", "--replay", FIXTURES / "format-1/snapshot.json")["gpus"]
    assert (gpu["name"], gpu["busy"], gpu["clock_mhz"]) == ("Apple M9", 0.75, 2000)
