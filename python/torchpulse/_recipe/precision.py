"""TF32, and autocast to bfloat16 or float16."""

import contextlib
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe import status
from torchpulse._recipe.loss_scaling import LossScaling


class HalfPrecision:
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self._scaling = LossScaling() if dtype == torch.float16 else None
        self._device: str | None = None  # of the latest model that ran
        patch.permanent.wrap(torch.autocast, "__init__", self._redirect_cuda_autocast)
        if dtype == torch.bfloat16:
            patch.permanent.wrap(torch.Tensor, "numpy", _to_numpy)

    def autocast(self, name: str, parameter: Any, inputs: list[Any]) -> Any:
        """For one call of the model `name`; None if it must run in its own precision."""
        if self._scaling is not None and not self._scaling.can_cover(inputs):
            return None
        if parameter.dtype != torch.float32:
            status.declined(["precision"], f"the weights of {name} are not float32")
            return None
        self._device = parameter.device.type
        with contextlib.suppress(RuntimeError):
            context = torch.autocast(self._device, self.dtype)
            if context._enabled:
                return context
        status.declined(["precision"], f"this PyTorch has no such autocast for {self._device}")
        return None

    def _redirect_cuda_autocast(self, original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        """The script's own torch.cuda.amp.autocast, its float32 regions too, acts on the device in use."""
        given = dict(zip(("device_type", "dtype", "enabled", "cache_enabled"), args, strict=False)) | kwargs
        if given.get("device_type") == "cuda" and self._device != "cuda" and not torch.cuda.is_available():
            device = self._device or ("mps" if torch.backends.mps.is_available() else "cpu")
            given |= {"device_type": device, "dtype": self.dtype}
        original(context, **given)


def _to_numpy(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy has no bfloat16. A value from inside a model would have been float32."""
    return original(tensor.float() if tensor.dtype == torch.bfloat16 else tensor, *args, **kwargs)


def uses_tf32() -> bool:
    # From 2.9 there are two switches, and reading the old one raises once the script has set the new one.
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(torch.backends.cudnn, "conv") else matmul.allow_tf32)


class Precisions:
    def __init__(self) -> None:
        self._halves: dict[str, HalfPrecision] = {}
        self._own_tf32: bool | None = None  # while ours is in force

    def switch(self, precision: str | None) -> HalfPrecision | None:
        # Asking for CUDA here would start its driver before the script has set CUDA_VISIBLE_DEVICES.
        if precision == "tf32":
            self._own_tf32 = uses_tf32() if self._own_tf32 is None else self._own_tf32
            torch.backends.cuda.matmul.allow_tf32 = True
            status.used_while_unchanged("precision", uses_tf32)
        elif self._own_tf32 is not None:
            torch.backends.cuda.matmul.allow_tf32, self._own_tf32 = self._own_tf32, None
            status.switched_off("precision")
        if precision not in ("bf16", "fp16"):
            return None
        if precision not in self._halves:
            self._halves[precision] = HalfPrecision(torch.bfloat16 if precision == "bf16" else torch.float16)
        return self._halves[precision]
