"""Applies a recipe's settings to a script that knows nothing of them. src/tune/recipe.cpp has checked them."""

import json
import os
from typing import Any

from torchpulse._recipe.warnings import warn

applied: dict[str, Any] | None = None


def attach(torch: Any) -> None:
    use(torch, json.loads(os.environ["TORCHPULSE_RECIPE"]))


def use(torch: Any, settings: dict[str, Any]) -> None:
    global applied
    if applied is not None:
        return
    applied = settings
    from torchpulse._recipe import cpu, loaders, models, optimizers, precision

    if "num_threads" in settings:
        torch.set_num_threads(settings["num_threads"])
    if "cudnn_benchmark" in settings:
        torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]
    if "autograd_multithreading" in settings:
        torch.autograd.set_multithreading_enabled(settings["autograd_multithreading"])
    if settings.get("device") == "cpu" and os.environ.get("WORLD_SIZE", "1") != "1":
        warn("device=cpu is left out of the recipe: a process group that was made for GPUs cannot work on the CPU.")
    elif settings.get("device") == "cpu":
        cpu.keep_tensors_on_cpu()
    if settings.get("fused_optimizer"):
        optimizers.fuse()
    loaders.configure(settings)
    models.configure(settings, precision.configure(settings.get("precision")))
