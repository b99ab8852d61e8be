"""The settings that are one of PyTorch's global switches."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe import choice, status

# How each is read and how it is set. The script may set the same switch later, and then wins.
_SWITCHES: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "num_threads": (torch.get_num_threads, torch.set_num_threads),
    "cudnn_benchmark": (torch._C._get_cudnn_benchmark, lambda value: torch._C._set_cudnn_benchmark(value)),
    "autograd_multithreading": (torch._C._is_multithreading_enabled, torch._C._set_multithreading_enabled),
}
SETTINGS = {
    **dict.fromkeys(_SWITCHES, "it could not be set"),
    "max_threads": "it could not be set",
    "launch_blocking": "CUDA_LAUNCH_BLOCKING was not set when the script started CUDA",
}

_own: dict[str, Any] = {}  # the script's values of the switches that are set
_set_threads = torch.set_num_threads


def configure(settings: dict[str, Any]) -> None:
    if "max_threads" in settings:
        patch.permanent.wrap(torch, "set_num_threads", _limit_threads)
    if settings.get("cudnn_benchmark") is False:
        _keep_cudnn_from_searching()
    if settings.get("launch_blocking") is False and hasattr(torch._C, "_cuda_init"):
        # The driver reads it when it starts, which may be as early as the question whether there is a GPU.
        for name in ("_cuda_init", "_cuda_getDeviceCount"):
            patch.permanent.around(torch._C, name, _unblock_launches)
    elif "launch_blocking" in settings:
        status.used("launch_blocking")


def switch(settings: dict[str, Any]) -> None:
    if "threads" in _own:
        _set_threads(_own.pop("threads"))
    for name, (read, write) in _SWITCHES.items():
        if name in settings:
            _own.setdefault(name, read())
            write(settings[name])
            status.used_while_unchanged(name, read)
        elif name in _own:
            write(_own.pop(name))
            status.switched_off(name)
    if "max_threads" in settings:
        _limit_threads(_set_threads, torch.get_num_threads())
        status.used("max_threads")


def _limit_threads(original: Any, count: int) -> None:
    # A loader's thread for pinned memory sets a number for itself.
    if "max_threads" in choice.now and threading.current_thread() is threading.main_thread():
        _own["threads"] = count
    original(min(count, choice.now.get("max_threads", count)))


def _keep_cudnn_from_searching() -> None:
    own = vars(type(torch.backends.cudnn))["benchmark"]
    patch.permanent.wrap(own, "setter", lambda original, value: original(False))
    patch.permanent.wrap(torch._C, "_set_cudnn_benchmark", lambda original, value: original(False))


def _unblock_launches(args: Any, kwargs: Any) -> None:
    if os.environ.pop("CUDA_LAUNCH_BLOCKING", "0") != "0":
        status.used("launch_blocking")
