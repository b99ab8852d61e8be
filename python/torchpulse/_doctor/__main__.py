from __future__ import annotations

import math
import os
import platform
import subprocess
import sys
import warnings
from importlib.util import find_spec
from typing import Any

from torchpulse._guest.rpc import serve


def _sysctl(name: str) -> str:
    try:
        return subprocess.run(["sysctl", "-n", name], capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


class Facts:
    def python(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "version": platform.python_version(),
            "path": sys.executable,
            "system": platform.system(),
            "machine": platform.machine(),
            "environment": {
                name: value for name, value in os.environ.items() if name.startswith(("PYTORCH_", "CUDA_"))
            },
        }
        if facts["system"] == "Darwin":
            facts.update(
                # A Python built with an old SDK says 10.16 for every later macOS; the kernel does not.
                macos=platform.mac_ver()[0],
                kernel_macos=_sysctl("kern.osproductversion"),
                translated=_sysctl("sysctl.proc_translated") == "1",
                chip=_sysctl("machdep.cpu.brand_string"),
            )
        return facts

    def locate(self) -> str | None:
        spec = find_spec("torch")
        # With no origin it is only a folder that happens to be called torch.
        return spec.origin if spec else None

    def load(self) -> str:
        import torch

        return str(torch.__version__)

    def backends(self) -> dict[str, Any]:
        import torch

        mps = getattr(torch.backends, "mps", None)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cuda = torch.cuda.is_available()
        return {
            "mps_built": bool(mps and mps.is_built()),
            "mps_available": bool(mps and mps.is_available()),
            "cuda_version": torch.version.cuda or getattr(torch.version, "hip", None),
            "cuda_available": cuda,
            "cuda_name": torch.cuda.get_device_name() if cuda else None,
            "cuda_warning": str(caught[0].message) if caught else None,
        }

    def command_buffers(self) -> str:
        from torchpulse._devices.command_buffers import obstacle

        return obstacle()

    def tensor(self, device: str, numbers: list[float]) -> dict[str, Any]:
        import torch

        return {
            "created": (torch.ones(len(numbers), device=device) * 2).cpu().tolist(),
            "moved": (torch.tensor(numbers).to(device) * 2).cpu().tolist(),
        }

    def fit(self, device: str, start: list[float], points: int, steps: int, rate: float) -> dict[str, Any]:
        """Fits a cubic to sin(x) by gradient descent, with the gradients written out."""
        import torch

        x = torch.linspace(-math.pi, math.pi, points, dtype=torch.float32).to(device)
        target = torch.sin(x)
        powers = torch.stack([torch.ones_like(x), x, x * x, x * x * x])
        weights = torch.tensor(start, dtype=torch.float32).to(device)
        for _ in range(steps):
            error = (weights[:, None] * powers).sum(0) - target
            weights -= rate * (2 * error * powers).sum(1)
        numbers = [*weights.cpu().tolist(), (error * error).sum().item()]
        *coefficients, loss = (number if math.isfinite(number) else None for number in numbers)
        return {"coefficients": coefficients, "loss": loss}


serve(Facts())
