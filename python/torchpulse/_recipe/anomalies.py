"""Switches anomaly detection off, but keeps its promise: a backward pass that gives NaN still raises."""

import weakref
from typing import Any

import torch

from torchpulse._guest import active, guard, patch
from torchpulse._recipe import choice, status
from torchpulse._recipe.tensors import nodes_behind

SETTINGS = {"detect_anomaly": "the script did not switch anomaly detection on"}

_set = torch.set_anomaly_enabled


class _Script:
    wants = (False, True)  # anomaly detection, and its check for NaN
    has_had_nan = False
    optimizers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _is_held_off() -> bool:
    return choice.now.get("detect_anomaly") is False and not _Script.has_had_nan


def configure(settings: dict[str, Any]) -> None:
    if settings["detect_anomaly"]:
        status.used("detect_anomaly")
        return
    _Script.wants = (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
    patch.permanent.wrap(torch, "set_anomaly_enabled", _request)
    for mode in (torch.autograd.detect_anomaly, torch.autograd.set_detect_anomaly):
        patch.permanent.wrap(mode, "__init__", _remember_the_scripts)
    patch.permanent.around(torch.optim.Optimizer, "__init__", lambda args, kwargs: args[0], _add_optimizer)
    patch.permanent.wrap(torch.autograd, "backward", _backward)


def switch(settings: dict[str, Any]) -> None:
    _set(_Script.wants[0] and not _is_held_off(), _Script.wants[1])


def _add_optimizer(optimizer: Any) -> None:
    if type(optimizer).__hash__ is not None:
        _Script.optimizers.add(optimizer)


def _request(original: Any, enabled: bool, check_nan: bool = True) -> None:
    _Script.wants = (enabled, check_nan)
    switch(choice.now)


def _remember_the_scripts(original: Any, mode: Any, *args: Any, **kwargs: Any) -> None:
    """The end of a `with` block restores what the script had asked for before it."""
    before = _Script.wants[0]
    original(mode, *args, **kwargs)
    mode.prev = before


def _backward(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
    original(tensors, *args, **kwargs)
    if active.is_compiling() or not (_Script.wants[0] and _is_held_off()):
        return
    status.used("detect_anomaly")
    if _Script.wants[1] and torch._C._current_graph_task_id() == -1 and _clear_nan(_gradients(tensors)):
        _Script.has_had_nan = True
        switch(choice.now)
        status.declined(SETTINGS, "a backward pass has given NaN")
        raise RuntimeError(
            "The backward pass returned nan values. Anomaly detection was off; run without detect_anomaly in the "
            "recipe to see which function it was."
        )


def _gradients(roots: Any) -> list[Any]:
    """The optimizers' weights are quicker to list than the graph's."""
    groups = [group for optimizer in _Script.optimizers for group in getattr(optimizer, "param_groups", ())]
    found = [gradient for group in groups for weight in group["params"] if (gradient := weight.grad) is not None]
    if not found:
        nodes = nodes_behind(list(roots) if isinstance(roots, (list, tuple)) else [roots])
        found = [node.variable.grad for node in nodes if hasattr(node, "variable") and node.variable.grad is not None]
    return [tensor._values() if tensor.is_sparse else tensor for tensor in found]


@torch.no_grad()  # type: ignore[misc,untyped-decorator,unused-ignore]
def _clear_nan(gradients: list[Any]) -> bool:
    """True if there was one. Anomaly detection raises before a NaN is stored, so a script may catch that and go on."""
    if not gradients:
        return False
    with guard.muted():
        norms = torch._foreach_norm(gradients)
        if len({norm.device for norm in norms}) > 1:
            norms = [norm.cpu() for norm in norms]
        if not torch.stack(norms).isnan().any():
            return False
        for gradient, norm in zip(gradients, norms, strict=True):
            if not norm.isfinite():
                gradient.zero_()
    return True
