"""Puts a test's project on a simulated Mac of its own. See docs/dev/simulated-mac.md."""

import functools
import os
import sys

import pytest
from conftest import PYTHON
from simulated_mac import build, launch
from simulated_mac.machine import Machine


@functools.cache
def _obstacle():
    if not os.path.samefile(os.path.dirname(PYTHON) or ".", os.path.dirname(sys.executable)):
        return "TORCHPULSE_PYTHON names another Python than pytest's"
    try:
        build.sensors()
        build.device()
    except build.Failure as failure:
        return str(failure)
    return None


def on_simulated_mac(project, **settings):
    """The settings are the options of scripts/simulated-mac. `project.machine` has the truth about the GPU."""
    if sys.platform != "linux":
        pytest.skip("the simulated Mac is for Linux")
    if obstacle := _obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"THERE IS NO SIMULATED MAC: {obstacle}")
    project.machine = Machine(launch.new_state())
    project.env = launch.environment(project.machine.folder, project.env, **settings)
    return project
