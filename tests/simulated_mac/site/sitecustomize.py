"""Runs first in every Python process on the simulated Mac, and then steps aside for the next sitecustomize."""

import os
import sys

import _mac_python

_mac_python.install()
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
