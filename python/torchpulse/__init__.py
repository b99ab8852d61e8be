"""See what the GPU does while PyTorch trains.

`torchpulse run train.py` needs none of these calls. They add to a recording, and do nothing without one.
"""

from __future__ import annotations

import sys

from torchpulse._guest import active as _active

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from typing import Any

    from torchpulse._api.record_block import Run

__version__ = "0.1.0"
__all__ = ["apply", "device", "log", "memory", "phase", "record", "step"]


def step(samples: int | None = None, loss: Any = None) -> None:
    """Mark the end of a step, in place of the steps that torchpulse finds by itself.

    `loss` is a number or a tensor of one element. A tensor on the GPU is read without waiting for it.
    """
    if not _active.is_compiling() and _active.probe is not None:
        _active.probe.step(_as_count(samples), _as_value(loss))


def log(**scalars: Any) -> None:
    """Store numbers, or tensors of one element, with the current step. Other values are left out."""
    if not _active.is_compiling() and _active.probe is not None:
        for name, value in scalars.items():
            _active.probe.scalar(name, _as_value(value))


class phase:
    """Time a block: `with torchpulse.phase("augment"):`.

    With the name of a built-in phase, such as "data", the block's time counts as that phase. Any other name is
    reported beside the built-in phases.
    """

    def __init__(self, name: str) -> None:
        self.name = str(name)

    def __enter__(self) -> None:
        if not _active.is_compiling() and _active.probe is not None:
            _active.probe.phase(self.name, True)

    def __exit__(self, *error: object) -> None:
        if not _active.is_compiling() and _active.probe is not None:
            _active.probe.phase(self.name, False)


def device() -> Any:
    """The best `torch.device` of this machine: CUDA, then MPS, then the CPU."""
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def memory() -> dict[str, int | None]:
    """Memory now, under the same keys on every device. A figure that the device lacks is None.

    The keys are `allocated_bytes`, `reserved_bytes`, `peak_allocated_bytes`, `peak_reserved_bytes` and `process_bytes`.
    """
    import torch

    from torchpulse import _devices, _probe

    size = _probe.process_size()
    figures = _devices.adapter_for(torch, device()).memory()
    return {**figures._asdict(), "process_bytes": size if size >= 0 else None}


def apply(recipe: str | PathLike[str] | dict[str, Any]) -> Any:
    """Put a recipe from `torchpulse tune` to use. Call it before the model and the loaders are made."""
    from torchpulse._api.apply import apply

    return apply(recipe)


def record(out: str | PathLike[str] | None = None, *, show: bool = True) -> Run:
    """Record a block, in a notebook or a script: `with torchpulse.record() as run:`.

    The run is stored in the folder `out`, or under torchpulse-runs, and its report is shown at the end unless `show` is
    false. `run.folder` and `run.report()` give them. Under `torchpulse run` the block is a part of that run.
    """
    from torchpulse._api.record_block import Run

    return Run(out, show)


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext torchpulse` defines the cell magic `%%torchpulse`. So does importing torchpulse in IPython."""
    from torchpulse._api.magic import register_magic

    register_magic(ipython)


def _as_count(value: Any) -> int:
    try:
        return 0 if value is None else min(max(int(value), 0), 2**32 - 1)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return 0


def _as_value(value: Any) -> Any:
    """A float, a tensor that the probe may read later, or None."""
    if value is None or type(value) is float:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return value if value.is_floating_point() else value.float()
    try:
        return None if isinstance(value, (str, bytes)) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


if _ipython := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_ipython)
