"""Describes a model's arguments or results so exactly that equal descriptions can share a graph."""

import dataclasses
from typing import Any

import torch

from torchpulse._recipe.graphs import device
from torchpulse._recipe.graphs.upkeep import Unfit
from torchpulse._recipe.tensors import map_tensors

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)


def describe(value: Any, tensors: list[Any]) -> Any:
    """Adds each tensor to `tensors`, once."""
    kind = type(value)
    if kind in _TENSORS:
        for position, known in enumerate(tensors):
            if known is value:
                return position
        if not device.holds(value) or value.layout is not torch.strided or value.is_nested:
            raise Unfit("takes or returns a tensor that is sparse, nested or not on a CUDA device")
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.get_device(), value.requires_grad
    if kind in _CONSTANTS:
        return kind, value
    if isinstance(value, (tuple, list)):
        return kind, *[describe(item, tensors) for item in value]
    if isinstance(value, dict):
        return kind, *[(key, describe(item, tensors)) for key, item in value.items()]
    if dataclasses.is_dataclass(kind):
        return kind, *[describe(getattr(value, field.name), tensors) for field in dataclasses.fields(value)]
    raise Unfit(f"takes or returns a {kind.__name__}, which a replay could not follow")


def with_tensors(value: Any, old: list[Any], new: Any) -> Any:
    """`value`, with each of the `old` tensors replaced."""
    if type(value) is torch.Tensor:
        return new[0]
    replacements = dict(zip(map(id, old), new, strict=True))
    return map_tensors(lambda tensor: replacements[id(tensor)], value)
