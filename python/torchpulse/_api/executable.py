"""Finds the torchpulse program that was installed with this package."""

from __future__ import annotations

import os
import shutil


def executable() -> str:
    folder = os.path.dirname(os.path.abspath(__file__))
    # bin/ lies beside the package (--target), beside python/ (a build), or beside lib/python3.x/site-packages/.
    for _ in range(4):
        folder = os.path.dirname(folder)
        path = os.path.join(folder, "bin", "torchpulse")
        if os.path.isfile(path):
            return path
    found = shutil.which("torchpulse")
    if found is None:
        raise FileNotFoundError("the torchpulse program is not beside its package or in PATH; install the wheel again")
    return found
