"""Stores what Trainer and Lightning log, as if the script had passed it to torchpulse.log()."""

from __future__ import annotations

import functools
import sys
from typing import Any

from torchpulse import _probe
from torchpulse._guest import patch
from torchpulse._guest.guard import guarded

# As (module, path, the position and name of the argument with the values). Each is called even with no logger.
_LOGS = [
    ("transformers.trainer_callback", "CallbackHandler.on_log", 4, "logs"),
    *(
        (
            f"{package}.trainer.connectors.logger_connector.logger_connector",
            "_LoggerConnector.log_metrics",
            1,
            "metrics",
        )
        for package in ("lightning.pytorch", "pytorch_lightning")
    ),
    ("lightning.fabric.fabric", "Fabric.log_dict", 1, "metrics"),
]
# Counts and timings, which the run has in its own words.
_BOOKKEEPING = ("epoch", "step", "total_flos")
_TIMINGS = ("_runtime", "_samples_per_second", "_steps_per_second", "_model_preparation_time")


def install() -> None:
    for module, path, position, name in _LOGS:
        patch.while_recording.when_imported(module, guarded(functools.partial(_hook, path, position, name), module))


def _hook(path: str, position: int, name: str, module: Any) -> None:
    store = guarded(_store, path)

    def before(args: Any, kwargs: Any) -> None:
        _probe.call(store, args[position] if len(args) > position else kwargs.get(name))

    patch.while_recording.around_if_present(module, path, before)


def _store(values: Any) -> None:
    if not issubclass(type(values), dict):
        return
    torch, number = sys.modules["torch"], getattr(sys.modules.get("numpy"), "number", ())
    for name, value in list(dict.items(values)):
        if type(name) is not str or name in _BOOKKEEPING or name.endswith(_TIMINGS):
            continue
        kind = type(value)
        if kind is torch.Tensor:
            if value.is_floating_point():
                _probe.scalar(name, value)
        elif kind is float or kind is int or (issubclass(kind, number) and value.dtype.kind != "c"):
            _probe.scalar(name, float(value))
