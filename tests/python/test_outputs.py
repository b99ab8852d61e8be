"""A verb replaces its own earlier output, and no other file."""

import pytest
from conftest import FIXTURES

RUN = FIXTURES / "format-1"
QUICK = {
    "report": ["report", RUN, "--html", "out"],
    "compare": ["compare", RUN, RUN, "--html", "out"],
    "csv": ["export", RUN, "--to", "csv", "--out", "out"],
    "perfetto": ["export", RUN, "--to", "perfetto", "--out", "out"],
}
SLOW = {
    "bench": ["bench", "--html", "out"],
    "tune": ["tune", "--html", "out", "train.py"],
    "doctor": ["doctor", "--snapshot", "out"],
}


@pytest.mark.parametrize("verb", QUICK | SLOW)
def test_a_users_file_is_left_alone(project, verb):
    project.write("train.py", "")
    (project.folder / "out").symlink_to("mine")
    for text in ("import torch\n", "step,loss\n0,1\n", "<!DOCTYPE html><title>Mine</title>", '{"lr": 1}'):
        mine = project.write("mine", text)
        assert "delete it first" in project.torchpulse(*(QUICK | SLOW)[verb], status=2).stderr
        assert mine.read_text() == text


def test_a_users_file_in_the_folder_of_tune_is_left_alone(project):
    project.write("train.py", "")
    mine = project.write("recipe.json", '{"flour": 500}')
    assert "recipe.json exists" in project.torchpulse("tune", "--out", ".", "train.py", status=2).stderr
    assert mine.read_text() == '{"flour": 500}'


@pytest.mark.parametrize("verb", QUICK)
def test_an_empty_file_and_an_earlier_output_are_replaced(project, verb):
    out = project.write("out", "")
    project.torchpulse(*QUICK[verb])
    first = out.read_bytes()
    out.write_bytes(first + b"stale")
    project.torchpulse(*QUICK[verb])
    assert first and out.read_bytes() == first
