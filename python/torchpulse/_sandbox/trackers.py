"""Switches off the experiment trackers whose code can overrule the environment that src/launch/sandbox.cpp sets."""

import os
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.arguments import change_argument, when_imported


def _switch_off_wandb(wandb: Any) -> None:
    patch.permanent.wrap(wandb, "init", lambda init, *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"}))
    patch.permanent.set(wandb, "login", lambda *args, **kwargs: True)


def _switch_off_mlflow(mlflow: Any) -> None:
    local = f"sqlite:///{os.environ['TORCHPULSE_SANDBOX']}/results/mlflow.db"

    def start_client(original: Any, client: Any, tracking_uri: Any = None, *args: Any, **kwargs: Any) -> None:
        original(client, local, *args, **kwargs)

    # It takes precedence over the variable, which a wrapper or the script may have set again.
    mlflow.set_tracking_uri(local)
    change_argument(mlflow, "set_tracking_uri", 0, "uri", lambda _: local)
    patch.permanent.wrap(mlflow.MlflowClient, "__init__", start_client)


def switch_off() -> None:
    when_imported("wandb", _switch_off_wandb)
    when_imported("mlflow", _switch_off_mlflow)
