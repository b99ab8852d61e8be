"""TF32, and autocast to bfloat16 or to float16 with loss scaling."""

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe.warnings import warn

# Lower than GradScaler's, whose first steps usually overflow and are lost.
_FIRST_SCALE = 2.0**12
_GROWTH_INTERVAL = 2000


class HalfPrecision:
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self._device: str | None = None  # of the latest model that ran
        self._parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def is_ruled_out(self) -> bool:
        """Asked each time, as Lightning's first rank learns of the others only after it has started."""
        group = torch.distributed
        if (
            self.dtype == torch.float16
            and group.is_available()
            and group.is_initialized()
            and group.get_world_size() > 1
        ):
            warn("precision=fp16 is left out of the recipe: the ranks could disagree on the loss scale.")
            return True
        return False

    def autocast(self, device: str) -> Any:
        self._device = device
        try:
            return contextlib.nullcontext() if self.is_ruled_out() else torch.autocast(device, self.dtype)
        except RuntimeError as error:  # this release has none for the device
            warn(f"The model stays in float32: {error}")
            return contextlib.nullcontext()

    def redirect_cuda_autocast(self, original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        """The script's own torch.cuda.amp.autocast, its float32 regions too, acts on the device in use."""
        given = dict(zip(("device_type", "dtype", "enabled", "cache_enabled"), args, strict=False)) | kwargs
        if given.get("device_type") == "cuda" and self._device != "cuda" and not torch.cuda.is_available():
            device = self._device or ("mps" if torch.backends.mps.is_available() else "cpu")
            given |= {"device_type": device, "dtype": self.dtype}
        original(context, **given)

    def track(self, parameters: Iterable[Any]) -> None:
        self._parameters.update((id(parameter), parameter) for parameter in parameters)

    def gradients(self) -> list[Any]:
        gradients = [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]
        return [gradient._values() if gradient.is_sparse else gradient for gradient in gradients]


class _LossScaling:
    """Scales for the length of one backward call, so the script clips, logs and accumulates true gradients."""

    def __init__(self, half: HalfPrecision) -> None:
        self._half = half
        self._scale = _FIRST_SCALE
        self._clean_calls = 0
        self._inside = False

    def backward(self, original: Any, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
        # Activation checkpointing calls backward within backward, and a graph of gradients cannot be unscaled in place.
        builds_graph = kwargs.get("create_graph") or (len(args) > 1 and args[1])
        if self._inside or builds_graph or self._half.is_ruled_out():
            return original(tensors, grad_tensors, *args, **kwargs)  # type: ignore[no-any-return]
        roots = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
        seeds = [grad_tensors] if isinstance(grad_tensors, torch.Tensor) else grad_tensors or [None] * len(roots)
        scaled = [
            torch.full_like(root, self._scale) if seed is None else seed * self._scale
            for root, seed in zip(roots, seeds, strict=True)
        ]
        if earlier := self._half.gradients():
            torch._foreach_mul_(earlier, self._scale)
        self._inside = True
        try:
            original(tensors, scaled, *args, **kwargs)
        finally:
            self._inside = False
        if gradients := self._half.gradients():
            self._unscale(gradients)

    def _unscale(self, gradients: list[Any]) -> None:
        torch._foreach_mul_(gradients, 1 / self._scale)
        norms = [norm.to(gradients[0].device) for norm in torch._foreach_norm(gradients)]
        if torch.stack(norms).isfinite().all():
            self._clean_calls += 1
            if self._clean_calls % _GROWTH_INTERVAL == 0:
                self._scale *= 2
        else:
            torch._foreach_zero_(gradients)
            self._scale, self._clean_calls = max(self._scale / 2, 1.0), 0


def configure(precision: str | None) -> HalfPrecision | None:
    # Asking for CUDA here would start its driver before the script has set CUDA_VISIBLE_DEVICES.
    if precision == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    if precision not in ("bf16", "fp16"):
        return None
    half = HalfPrecision(torch.bfloat16 if precision == "bf16" else torch.float16)
    patch.permanent.wrap(torch.autocast, "__init__", half.redirect_cuda_autocast)
    if precision == "fp16":

        def add_param_group(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            half.track(optimizer.param_groups[-1]["params"])

        patch.permanent.wrap(torch.optim.Optimizer, "add_param_group", add_param_group)
        patch.permanent.wrap(torch.autograd, "backward", _LossScaling(half).backward)
    return half
