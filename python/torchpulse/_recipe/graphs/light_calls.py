"""An optimizer's step() and zero_grad() without their marks for the profiler, which cost as much as a replay."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from torchpulse._guest import active, patch


def install(applies_to: Callable[[Any], bool]) -> None:
    def is_light(optimizer: Any) -> bool:
        return not active.is_compiling() and applies_to(optimizer) and not torch.autograd._profiler_enabled()

    def with_hooks(step: Any) -> Any:
        full = with_marks(step)

        @functools.wraps(step)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            optimizer = args[0]
            if not is_light(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
                return full(*args, **kwargs)
            for hook in _global_optimizer_pre_hooks.values():
                args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
            loss = step(*args, **kwargs)
            for hook in _global_optimizer_post_hooks.values():
                hook(optimizer, args, kwargs)
            return loss

        return wrapper if getattr(step, "is_replayed", False) else full

    def zero_grad(original: Any, optimizer: Any, set_to_none: bool = True) -> None:
        if not (set_to_none and is_light(optimizer)):
            original(optimizer, set_to_none)
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    with_marks = Optimizer.profile_hook_step
    patch.permanent.set(Optimizer, "profile_hook_step", staticmethod(with_hooks))
    patch.permanent.wrap(Optimizer, "zero_grad", zero_grad)
