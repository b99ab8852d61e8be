"""Keeps the allocator's cache small: CUDA's segments grow in place, and MPS's unused blocks are given back."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from torchpulse._recipe import status

SETTINGS = {
    "expandable_segments": "this PyTorch has no CUDA",
    "flush_cache_above": "the script took no optimizer step on a Mac's GPU",
}


def _expand_segments(on: bool) -> None:
    """The variable in the environment may have been read already. Neither function starts the driver."""
    for name in ("_accelerator_setAllocatorSettings", "_cuda_cudaCachingAllocator_set_allocator_settings"):
        if torch.backends.cuda.is_built() and hasattr(torch._C, name):
            getattr(torch._C, name)(f"expandable_segments:{on}")
            return status.used("expandable_segments")


def _flush_above(most_bytes: int) -> None:
    def after_step(optimizer: Any, *_: Any) -> None:
        if any(weight.device.type == "mps" for group in optimizer.param_groups for weight in group["params"][:1]):
            status.used("flush_cache_above")
            if torch.mps.driver_allocated_memory() > most_bytes:
                torch.mps.empty_cache()

    register_optimizer_step_post_hook(after_step)


def configure(settings: dict[str, Any]) -> None:
    if "expandable_segments" in settings:
        _expand_segments(settings["expandable_segments"])
    if "flush_cache_above" in settings:
        _flush_above(settings["flush_cache_above"] << 20)
