"""The tensors of the script's models and optimizers. It keeps none of them alive."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from torchpulse._guest import notes
from torchpulse._recorder import contents
from torchpulse._recorder.learning.reading import gradient_of, tensors_in
from torchpulse._recorder.learning.subjects import groups_of, weights_of

_MOST_OWNERS = 256
# The tensors that one of PyTorch's optimizers keeps for each weight, without its options. Adafactor's are far smaller.
_STATE = {"SGD": 0, "Adafactor": 0, "Adagrad": 1, "RMSprop": 1, "ASGD": 1, "Muon": 1}
_STATE |= dict.fromkeys(("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adadelta", "Rprop", "SparseAdam"), 2)


def _state_per_weight(optimizer: Any) -> int | None:
    kind = type(optimizer)
    if not kind.__module__.startswith("torch.optim") or kind.__name__ not in _STATE:
        return None
    group = next(iter(groups_of(optimizer)), {})
    options = ("amsgrad", "centered", *(("momentum",) if kind.__name__ != "Muon" else ()))
    return _STATE[kind.__name__] + sum(type(it) in (bool, int, float) and bool(it) for it in map(group.get, options))


class Holdings:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._lazy = torch.nn.parameter.UninitializedTensorMixin
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add_model(self, model: Any) -> None:
        if len(self._models) < _MOST_OWNERS:
            self._models[id(model)] = model

    def add_optimizer(self, optimizer: Any) -> None:
        if len(self._optimizers) < _MOST_OWNERS:
            with contextlib.suppress(TypeError):
                self._optimizers[id(optimizer)] = optimizer

    def _is_ready(self, tensor: Any) -> bool:
        return issubclass(type(tensor), self._torch.Tensor) and not issubclass(type(tensor), self._lazy)

    def _parts(self) -> list[Any]:
        return [part for model in list(self._models.values()) for part in contents.modules(model)]

    def _parameters(self, parts: list[Any]) -> list[Any]:
        stepped = [tensor for optimizer in list(self._optimizers.values()) for tensor in weights_of(optimizer)]
        found = {id(tensor): tensor for tensor in contents.tensors(parts, "_parameters") + stepped}
        return [tensor for tensor in found.values() if self._is_ready(tensor)]

    def _state(self) -> list[Any]:
        states = (contents.stored(optimizer, "state") for optimizer in list(self._optimizers.values()))
        entries = (entry for state in states if isinstance(state, dict) for entry in list(dict.values(state)))
        return [tensor for entry in entries for _, tensor in tensors_in(self._torch, entry)]

    def tensors_by_part(self) -> list[list[Any]]:
        """Weights and buffers, gradients, and the optimizers' state: of each, what this process holds."""
        parts = self._parts()
        parameters = self._parameters(parts)
        groups = (parameters + contents.tensors(parts, "_buffers"), map(gradient_of, parameters), self._state())
        return [[_local(tensor) for tensor in group if self._is_ready(tensor)] for group in groups]

    def lasting_bytes(self, device_type: str, by_part: list[list[Any]]) -> int:
        """Of the weights and the state among what tensors_by_part() gave."""
        weights, _, state = by_part
        return self._bytes_on(device_type, weights + state)

    def account(self, device_type: str) -> notes.MemoryAccount:
        """As it stands now, without activations."""
        weights, gradients, state = (self._bytes_on(device_type, tensors) for tensors in self.tensors_by_part())
        parameters = self._parameters(self._parts())
        trainable = [_local(tensor) for tensor in parameters if tensor.requires_grad]
        known = [it for it in map(_state_per_weight, list(self._optimizers.values())) if it is not None]
        return notes.MemoryAccount(
            optimizers=len(self._optimizers),
            state_per_weight=max(known, default=None),
            weights_bytes=weights,
            gradients_bytes=gradients,
            optimizer_bytes=state,
            trainable_bytes=self._bytes_on(device_type, trainable),
            trainable_parameters=sum(tensor.numel() for tensor in parameters if tensor.requires_grad),
            frozen_parameters=sum(tensor.numel() for tensor in parameters if not tensor.requires_grad),
        )

    def _bytes_on(self, device_type: str, tensors: list[Any]) -> int:
        plain = self._torch.Tensor.__torch_dispatch__
        dense = (it for it in tensors if type(it).__torch_dispatch__ is plain and it.layout is self._torch.strided)
        return sum(it.numel() * it.element_size() for it in dense if it.device.type == device_type)


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor) if type(tensor).__name__ == "DTensor" else tensor
