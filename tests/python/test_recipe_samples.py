"""Under any loader recipe, each epoch has the samples that it has without one, and no more duplicates."""

import json
from pathlib import Path

import pytest


def samples(reading):
    return [[(index, value) for index, value, _, _ in epoch] for epoch in reading["passes"]]


def distinct_draws(reading):
    epochs = [{draw for _, _, draw, _ in epoch} for epoch in reading["passes"]]
    return [len(draws) for draws in (*epochs, set().union(*epochs))]


def used_workers(reading):
    return all(process != reading["process"] for epoch in reading["passes"] for *_, process in epoch)


def is_harmless(case):
    """Nothing in it stands against added workers."""
    is_hidden = case["generator"] == "libc" or "library" in (case["generator holder"], case["state holder"])
    is_steady = case["change"] in ("never", "between passes") and case["state"] not in ("cycle", "hash")
    return is_steady and not is_hidden and case["sampler"] != "steered" and case["workers"] == 0


def check(project, first, count, start_method="fork"):
    result = project.python(Path(__file__).with_name("generated_loaders.py"), first, count, start_method, timeout=3000)
    readings = json.loads(result.stdout)
    faults = []
    for reading in readings:
        plain, tuned = reading["plain"], reading["tuned"]
        if samples(plain) != samples(tuned):
            faults.append(("other samples", reading["seed"], reading["case"]))
        if any(new < old for new, old in zip(distinct_draws(tuned), distinct_draws(plain), strict=True)):
            faults.append(("more duplicates", reading["seed"], reading["case"]))
        if start_method == "fork" and is_harmless(reading["case"]) and not used_workers(tuned):
            faults.append(("no workers", reading["seed"], reading["case"]))
    assert not faults, "\n".join(map(str, faults)) + result.stderr
    assert "Traceback" not in result.stderr
    return readings


def test_generated_loaders(project):
    readings = check(project, 0, 32)
    assert sum(is_harmless(reading["case"]) for reading in readings) >= 3


@pytest.mark.long
def test_many_generated_loaders(project):
    check(project, 32, 400)


@pytest.mark.long
def test_generated_loaders_with_spawned_workers_as_on_a_mac(project):
    check(project, 0, 12, "spawn")
