"""The simulated Mac's own promises, and the probe's adapter for MPS on it."""

import json
import os
from pathlib import Path

import pytest
from conftest import ROOT, Project
from simulated import on_simulated_mac
from simulated_cases import case_names

MODULES = ["simulator_cases", "mps_adapter_cases"]
COMMAND = ROOT / "scripts/simulated-mac"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    mac = on_simulated_mac(Project(tmp_path_factory.mktemp("cases")))
    path = os.pathsep.join([mac.env["PYTHONPATH"], str(ROOT / "tests")])
    runner = Path(__file__).with_name("simulated_cases.py")
    return json.loads(mac.python(runner, *MODULES, env={"PYTHONPATH": path}, timeout=300).stdout)


@pytest.mark.parametrize("name", [name for module in MODULES for name in case_names(module)])
def test_case(outcomes, name):
    assert outcomes[name] is None, outcomes[name]


@pytest.fixture
def outside(tmp_path):
    """A project that is not on the simulated Mac, on a machine that can have one."""
    on_simulated_mac(Project(tmp_path))
    return Project(tmp_path)


def test_the_command_works_from_any_folder_and_passes_on_the_status(outside):
    top = json.loads(outside.call([COMMAND, "--memory", "16GiB", "torchpulse", "top", "--once", "--json"]).stdout)
    (gpu,) = top["gpus"]
    assert (gpu["name"], gpu["busy"], gpu["memory_limit_bytes"]) == ("Apple M0", 0, 12 * 2**30)
    script = "import platform, sys; print(platform.system()); sys.exit(7)"
    assert outside.call([COMMAND, "python", "-c", script], status=7).stdout == "Darwin\n"


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "name a command"),
        (["--memory", "much", "true"], 2, "write one like 8GiB"),
        (["--gflops", "0", "true"], 2, "at least"),
        (["no-such-program"], 127, "cannot run no-such-program"),
        (["--state", "/dev/null/mac", "true"], 125, "CANNOT SET UP THE SIMULATED MAC"),
    ],
)
def test_the_command_names_what_is_wrong(outside, words, status, text):
    assert text in outside.call([COMMAND, *words], status=status).stderr
