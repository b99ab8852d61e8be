"""The share of the GPU's memory that the script has allowed itself. PyTorch cannot be asked for it on MPS."""

from __future__ import annotations

from typing import Any

from torchpulse._guest import patch

fraction: float | None = None


def _note_fraction(args: Any, kwargs: Any) -> None:
    global fraction
    if args and type(args[0]) is float:
        fraction = args[0]


def watch_fractions(torch: Any) -> None:
    for name in ("_cuda_setMemoryFraction", "_mps_setMemoryFraction"):
        patch.while_recording.around_if_present(torch._C, name, _note_fraction)
