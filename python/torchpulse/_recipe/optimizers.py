"""Switches Adam, AdamW and SGD to their fused kernels, for each step in which those compute the same."""

import weakref
from operator import attrgetter
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_pre_hooks, register_optimizer_step_pre_hook

from torchpulse._guest import active, patch
from torchpulse._recipe import choice, status

SETTINGS = {"fused_optimizer": "no optimizer took a step"}
ALSO_FOR = ("cuda_graphs",)  # only a fused step is replayed

# The first release with the kernel.
_FUSED_SINCE = {"cuda": "2.0", "cpu": "2.4", "mps": "2.5"}
_gradient = attrgetter("grad")


def can_fuse(optimizer: Any, group: dict[str, Any]) -> bool:
    return bool(group["params"]) and not group.get("fused") and _obstacle(optimizer, group) is None


def _obstacle(optimizer: Any, group: dict[str, Any]) -> str | None:
    """Why the fused kernel cannot take the group's next step."""
    if not isinstance(optimizer, (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)) or "fused" not in group:
        return "has no fused kernel"
    if group.get("differentiable"):
        return "is differentiable"
    parameters = group["params"]
    for device in {parameter.device.type for parameter in parameters}:
        if device not in _FUSED_SINCE or torch.__version__ < _FUSED_SINCE[device]:
            return f"has no fused kernel for {device} in this PyTorch"
    if not all(_fits_kernel(parameter, optimizer.state.get(parameter, {})) for parameter in parameters):
        return "has a parameter, a gradient or a state of a type or layout that the kernel does not take"
    if isinstance(optimizer, torch.optim.SGD) and all(parameter.grad is None for parameter in parameters):
        if any(parameter.requires_grad for parameter in parameters):
            return "has no gradients as its step begins, so they cannot be checked"
    return None


def _fits_kernel(parameter: Any, state: dict[str, Any]) -> bool:
    """The kernel walks the memory of a parameter, its gradient and its state side by side."""
    if type(parameter) not in (torch.Tensor, torch.nn.Parameter) or not parameter.is_floating_point():
        return False
    others = [value for key, value in state.items() if key != "step" and isinstance(value, torch.Tensor)]
    if parameter.grad is not None:
        others.append(parameter.grad)
    if any(tensor.layout != torch.strided for tensor in (parameter, *others)):
        return False
    if any((tensor.dtype, tensor.device) != (parameter.dtype, parameter.device) for tensor in others):
        return False
    if parameter.is_contiguous():
        return all(tensor.is_contiguous() for tensor in others)
    return parameter.device.type == "cuda" and all(tensor.stride() == parameter.stride() for tensor in others)


def _adds_momentum_buffers(optimizer: Any, group: dict[str, Any]) -> bool:
    """SGD's kernel starts the buffers of all its parameters or of none, so a layer that joins needs a plain step."""
    if not isinstance(optimizer, torch.optim.SGD) or group["momentum"] == 0:
        return False
    stepping = (parameter for parameter in group["params"] if parameter.grad is not None)
    return len({optimizer.state.get(parameter, {}).get("momentum_buffer") is None for parameter in stepping}) > 1


def _signature(optimizer: Any, group: dict[str, Any]) -> list[Any]:
    """Changes whenever the answers above may, and costs far less."""
    signature = [id(optimizer.state), len(optimizer.state), group.get("fused"), bool(group.get("momentum"))]
    signature += map(torch.Tensor.data_ptr, group["params"])
    for gradient in map(_gradient, group["params"]):
        signature.append(gradient is None or (gradient.layout is torch.strided and gradient.stride()))
    return signature


class _Group:
    """One parameter group that the script has not fused itself."""

    def __init__(self, group: dict[str, Any]) -> None:
        self._own: dict[str, Any] = {key: group[key] for key in ("fused", "foreach") if key in group}
        self._settled: list[Any] | None = None  # the signature under which it was last found fit

    def prepare_step(self, optimizer: Any, group: dict[str, Any]) -> None:
        if self._settled is not None and self._settled == _signature(optimizer, group):
            return
        self._settled = None
        obstacle = _obstacle(optimizer, group)
        if obstacle:
            status.declined(SETTINGS, f"{type(optimizer).__name__} {obstacle}")
        if obstacle or _adds_momentum_buffers(optimizer, group):
            self.stand_down(optimizer, group)
            return
        if not group["fused"]:
            self._switch(optimizer, group, {"fused": True, "foreach": False})
        self._settled = _signature(optimizer, group)
        status.used("fused_optimizer")

    def stand_down(self, optimizer: Any, group: dict[str, Any]) -> None:
        self._settled = None
        if group.get("fused"):
            self._switch(optimizer, group, self._own)

    def hide_in(self, saved: dict[str, Any], position: int) -> None:
        """Loading a checkpoint restores its options, also in a run that has no recipe to check them."""
        group = saved["param_groups"][position]
        if not group.get("fused"):
            return
        group.update(self._own)
        for key in group["params"]:
            state = saved["state"].get(key, {})
            if isinstance(state.get("step"), torch.Tensor) and not group.get("capturable"):
                saved["state"][key] = state | {"step": state["step"].cpu()}

    @staticmethod
    def _switch(optimizer: Any, group: dict[str, Any], options: dict[str, Any]) -> None:
        group.update(options)
        counts_on_device = group["fused"] or group.get("capturable")
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            if "step" in state:
                count = torch.as_tensor(state["step"], dtype=torch.float32)
                state["step"] = count.to(parameter.device if counts_on_device else "cpu")


def _is_on_cuda(group: dict[str, Any]) -> bool:
    return bool(group["params"] and group["params"][0].is_cuda)


def configure(settings: dict[str, Any]) -> None:
    if settings.get("fused_optimizer") is False:
        status.used("fused_optimizer")
    # By position, since loading a checkpoint replaces the groups themselves.
    groups: weakref.WeakKeyDictionary[Any, dict[int, _Group]] = weakref.WeakKeyDictionary()

    def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if active.is_compiling():
            return
        known = groups.get(optimizer) or groups.setdefault(optimizer, {})
        asked = choice.now.get("fused_optimizer")
        for position, group in enumerate(optimizer.param_groups):
            if not (asked or (asked is None and choice.now.get("cuda_graphs") and _is_on_cuda(group))):
                if position in known:
                    known.pop(position).stand_down(optimizer, group)
            elif optimizer.defaults.get("fused"):
                status.used("fused_optimizer")
            elif group["params"]:
                if position not in known:
                    known[position] = _Group(group | {"fused": None} if group.get("fused") else group)
                known[position].prepare_step(optimizer, group)

    def state_dict(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        saved = original(optimizer, *args, **kwargs)
        for position, group in groups.get(optimizer, {}).items():
            if position < len(saved.get("param_groups", ())):
                group.hide_in(saved, position)
        return saved

    patch.permanent.wrap(torch.optim.Optimizer, "state_dict", state_dict)
    # Ahead of the probe's hook, so that the run describes the optimizer as it really steps.
    _global_optimizer_pre_hooks.move_to_end(register_optimizer_step_pre_hook(before_step).id, last=False)
