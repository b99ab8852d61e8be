"""Switches Adam, AdamW and SGD to their fused kernels."""

import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

# The first release with the kernel.
_FUSED_SINCE = {"cuda": "2.0", "cpu": "2.4", "mps": "2.5"}


def can_fuse(optimizer: Any, group: dict[str, Any]) -> bool:
    parameters = group["params"]
    if "fused" not in group or group["fused"] or group.get("differentiable") or not parameters:
        return False
    if isinstance(optimizer, torch.optim.SGD):
        # Its kernel takes no sparse gradient, and cannot add a momentum buffer after the first step.
        if any(p.requires_grad and (p.grad is None or p.grad.is_sparse) for p in parameters):
            return False
    elif not isinstance(optimizer, (torch.optim.Adam, torch.optim.AdamW)):
        return False
    return all(
        type(p) in (torch.Tensor, torch.nn.Parameter)
        and p.is_floating_point()
        and p.device.type in _FUSED_SINCE
        and (p.is_contiguous() or p.device.type == "cuda")
        for p in parameters
    ) and all(torch.__version__ >= _FUSED_SINCE[device] for device in {p.device.type for p in parameters})


def fuse() -> None:
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    # By its first step an optimizer's parameters are on their device and its checkpoint is loaded.
    def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if optimizer in seen:
            return
        seen.add(optimizer)
        for group in optimizer.param_groups:
            if not can_fuse(optimizer, group):
                continue
            group.update(fused=True, foreach=False)
            for parameter in group["params"]:
                if "step" in (state := optimizer.state.get(parameter, {})):
                    state["step"] = torch.as_tensor(state["step"], dtype=torch.float32).to(parameter.device)

    register_optimizer_step_pre_hook(before_step)
