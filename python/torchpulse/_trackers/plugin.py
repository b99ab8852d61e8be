"""Waits for the script to import a tracker, and never imports one itself."""

from __future__ import annotations

import functools
import os
import sys

from torchpulse._guest.imports import after_import


def start() -> None:
    # A free-threaded Python cannot load the probe, and is not recorded.
    if "t" not in sys.abiflags:
        for name in filter(None, os.environ.get("TORCHPULSE_TRACKERS", "").split(",")):
            after_import(name, functools.partial(_hook, name))


def _hook(name: str, module: object) -> None:
    from torchpulse._trackers import feed, to_mlflow, to_wandb

    feed.harmless({"wandb": to_wandb.hook, "mlflow": to_mlflow.hook}[name], name)(module)
