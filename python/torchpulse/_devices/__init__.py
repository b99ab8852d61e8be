"""One adapter for each type of device."""

from __future__ import annotations

from typing import Any

from torchpulse._devices.adapter import Adapter, Memory

__all__ = ["Adapter", "Memory", "adapter_for"]


def adapter_for(torch: Any, device: Any) -> Adapter:
    if device.type == "cuda":
        from torchpulse._devices.cuda import Cuda

        return Cuda(torch, device)
    if device.type == "mps":
        from torchpulse._devices.mps import Mps

        return Mps(torch, device)
    return Adapter(torch, device)
