"""A recipe lasts for its process, so each case of one runs in a fork."""

import json
import os
import traceback

import torch


def passes_in_a_fork(case):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        case()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_cases(names):
    """Prints which of the functions `case_*` passed."""
    torch.optim.SGD([torch.ones(1)], lr=1).step()  # imports what every fork would
    cases = {name: case for name, case in names.items() if name.startswith("case_")}
    print(json.dumps({name: passes_in_a_fork(case) for name, case in cases.items()}))
