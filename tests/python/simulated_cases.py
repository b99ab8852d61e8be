"""For tests that run inside the simulated Mac. Each function `case_*` of a module gets a fork, and a Mac of its own.

So PyTorch is imported once for all. As a script, this runs the modules that it is given, and prints as JSON each case's
traceback, or null if it passed.
"""

import importlib
import json
import os
import re
import sys
import traceback
from pathlib import Path

from forked import in_a_fork
from simulated_mac import launch
from simulated_mac.machine import Machine


def case_names(module):
    """Without importing it, which would import PyTorch."""
    return re.findall(r"^def case_(\w+)", Path(__file__).with_name(f"{module}.py").read_text(), re.M)


def configure(**settings):
    """Options of scripts/simulated-mac, as plain numbers, before the case first uses the GPU."""
    os.environ.update({f"SIMULATED_MAC_{name.upper()}": str(value) for name, value in settings.items()})


def truth():
    return Machine().own_account()


def outcome(case):
    configure(state=launch.new_state())
    Machine().create()
    try:
        case()
    except BaseException:  # pytest.raises fails with one that is no Exception
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    outcomes = {}
    for module in sys.argv[1:]:
        for name in case_names(module):
            outcomes[name] = in_a_fork(outcome, getattr(importlib.import_module(module), f"case_{name}"))
    print(json.dumps(outcomes))
