"""Keeps on the CPU what the script sends to the GPU.

Hiding the GPU would be simpler, but scripts choose their model and batch by what they find, and some name "cuda".
"""

from typing import Any

import torch

from torchpulse._guest import patch, ranks
from torchpulse._recipe import status

SETTINGS = {"device": "it could not be set"}

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye full full_like
    hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint
    randint_like randn randn_like randperm scalar_tensor sparse_coo_tensor tensor tril_indices triu_indices zeros
    zeros_like
""".split()
_METHODS = ("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")


def _on_cpu(device: Any) -> Any:
    if isinstance(device, torch.device):
        return "cpu" if device.type in ("cuda", "mps") else device
    return "cpu" if type(device) is int or (type(device) is str and device.startswith(("cuda", "mps"))) else device


def _create(original: Any, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = _on_cpu(kwargs["device"])
    return original(*args, **kwargs)


def _move(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return _create(original, tensor, *map(_on_cpu, args[:1]), *args[1:], **kwargs)


def _wait_if_started(original: Any, *args: Any, **kwargs: Any) -> None:
    """A stopwatch's wait would otherwise start CUDA in the middle of the loop."""
    if torch.cuda.is_initialized():
        original(*args, **kwargs)


def configure(settings: dict[str, Any]) -> None:
    if ranks.announced()[1] > 1:
        status.declined(["device"], "a process group that was made for GPUs cannot work on the CPU")
        return
    _keep_tensors_on_cpu()
    status.used("device")


def _keep_tensors_on_cpu() -> None:
    for name in _FACTORIES:
        patch.permanent.wrap(torch, name, _create)
    for name in _METHODS:
        patch.permanent.wrap(torch.Tensor, name, _create)
    patch.permanent.wrap(torch.Tensor, "to", _move)
    patch.permanent.wrap(torch.Tensor, "cuda", lambda original, tensor, *args, **kwargs: tensor)
    patch.permanent.wrap(torch.cuda, "synchronize", _wait_if_started)
    patch.permanent.wrap(torch, "set_default_device", lambda original, device: original(_on_cpu(device)))
    patch.permanent.wrap(
        torch.serialization, "default_restore_location", lambda load, storage, to: load(storage, _on_cpu(to))
    )
