"""The settings that are one of PyTorch's global switches. The script may set the same switch later, and then wins."""

from collections.abc import Callable
from typing import Any

import torch

from torchpulse._recipe import status

# How each is read and how it is set.
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "num_threads": (torch.get_num_threads, torch.set_num_threads),
    "cudnn_benchmark": (
        lambda: torch.backends.cudnn.benchmark,
        lambda value: setattr(torch.backends.cudnn, "benchmark", value),
    ),
    "autograd_multithreading": (torch._C._is_multithreading_enabled, torch.autograd.set_multithreading_enabled),
}
SETTINGS = dict.fromkeys(_SWITCHES, "it could not be set")


def configure(settings: dict[str, Any]) -> None:
    for name, (read, write) in _SWITCHES.items():
        if name in settings:
            write(settings[name])
            status.used_while_unchanged(name, read)
