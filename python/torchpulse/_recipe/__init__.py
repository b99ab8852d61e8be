"""Applies a recipe's settings to a script that knows nothing of them. src/tune/settings.cpp has checked their values.

A trial sees only the start of a run. So each setting checks its conditions for as long as the run lasts, and gives
way to the script's own behaviour when they fail.
"""

import atexit
import importlib
import json
import os
from typing import Any

from torchpulse._guest import patch
from torchpulse._recipe import choice, status

# The modules that apply settings. Each names its own in SETTINGS, with the reason why one may find nothing to act on,
# and has a `configure(settings)`. One that must act when the settings change also has a `switch(settings)`.
_APPLIERS: tuple[str, ...] = ("switches", "cleanups", "anomalies", "cpu", "optimizers", "batch_size", "loaders")
_APPLIERS += ("models", "allocator", "micro_batches", "recomputing", "inference")
# What a recipe passes along with its settings.
_DETAILS = {"batch_replaces", "tested_loader"}

applied: dict[str, Any] | None = None
_configured: list[Any] = []


def attach(torch: Any) -> None:
    use(torch, json.loads(os.environ["TORCHPULSE_RECIPE"]), json.loads(os.environ.get("TORCHPULSE_SWITCHABLE", "{}")))


def use(torch: Any, settings: dict[str, Any], switchable: dict[str, Any] | None = None) -> None:
    """`switchable` has a value of each setting that switch() may bring later."""
    global applied
    if applied is not None:
        return
    applied = choice.now = settings
    possible = (switchable or {}) | settings
    patch.use_compiler_check(torch)
    atexit.register(_finish, torch, os.getpid())
    unknown = settings.keys() - _DETAILS
    for module_name in _APPLIERS:
        module = importlib.import_module(f"{__name__}.{module_name}")
        names = [name for name in module.SETTINGS if name in settings]
        for name in names:
            status.ask(name, settings[name], module.SETTINGS[name])
        if possible.keys() & {*module.SETTINGS, *getattr(module, "ALSO_FOR", ())}:
            module.configure(possible)
            _configured.append(module)
        unknown -= set(names)
    for name in sorted(unknown):
        reason = "this installation of torchpulse does not know it"
        status.ask(name, settings[name], reason)
        status.declined([name], reason)
    switch(settings)


def switch(settings: dict[str, Any]) -> None:
    """Between two steps."""
    choice.now = settings
    for module in _configured:
        if hasattr(module, "switch"):
            module.switch(settings)


def watch(settings: dict[str, Any]) -> None:
    """From now on `status` says whether these take effect."""
    for module in _configured:
        for name in settings.keys() & module.SETTINGS.keys():
            status.ask(name, settings[name], module.SETTINGS[name])


def _finish(torch: Any, process: int) -> None:
    is_child = os.getpid() != process or torch.multiprocessing.parent_process() is not None
    if is_child:
        return
    status.settle()
    # Under `run` the summary says it, and this may be a launcher that was never meant to train.
    if "TORCHPULSE_RECIPE" not in os.environ:
        status.decline_the_idle()
