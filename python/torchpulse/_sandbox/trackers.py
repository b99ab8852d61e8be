"""Switches off the experiment trackers whose code can overrule the environment that src/launch/sandbox.cpp sets."""

import os
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.arguments import change_argument, when_imported


def _switch_off_wandb(wandb: Any) -> None:
    patch.permanent.wrap(wandb, "init", lambda init, *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"}))
    patch.permanent.set(wandb, "login", lambda *args, **kwargs: True)


def _switch_off_mlflow(local: str, mlflow: Any) -> None:
    change_argument(mlflow, "set_tracking_uri", 0, "uri", lambda _: local)
    change_argument(mlflow, "MlflowClient.__init__", 1, "tracking_uri", lambda _: local)


def switch_off() -> None:
    # A wrapper, or the script before it imports the library, may set the variable to the real server.
    local = f"sqlite:///{os.environ['TORCHPULSE_SANDBOX']}/results/mlflow.db"

    def on_mlflow(mlflow: Any) -> None:
        os.environ["MLFLOW_TRACKING_URI"] = local
        _switch_off_mlflow(local, mlflow)

    when_imported("wandb", _switch_off_wandb)
    when_imported("mlflow", on_mlflow)
