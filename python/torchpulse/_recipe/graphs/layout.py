"""Describes a model's arguments or results so exactly that equal descriptions can share a graph."""

import collections
import copy
import dataclasses
from typing import Any

import torch

from torchpulse._recipe.graphs import device
from torchpulse._recipe.graphs.upkeep import Unfit

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)


def _parts(value: Any) -> tuple[dict[Any, Any], ...]:
    """The items of a dictionary, and the attributes of that or of a dataclass."""
    if type(value) is dict:
        return value, {}
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    attributes = {name: getattr(value, name, None) for name in names} | getattr(value, "__dict__", {})
    return value if isinstance(value, dict) else {}, attributes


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
    if isinstance(value, dict) or dataclasses.is_dataclass(kind):
        return kind, *[(key, describe(item, tensors)) for part in _parts(value) for key, item in part.items()]
    raise Unfit(f"takes or returns a {kind.__name__}, which a replay could not follow")


def with_tensors(value: Any, old: list[Any], new: Any) -> Any:
    """A copy of `value` and of its containers, with each of the `old` tensors replaced."""
    return new[0] if type(value) is torch.Tensor else _rebuilt(value, dict(zip(map(id, old), new, strict=True)))


def _rebuilt(value: Any, replacements: dict[int, Any]) -> Any:
    kind = type(value)
    if kind in _TENSORS:
        return replacements[id(value)]
    if kind in _CONSTANTS:
        return value
    if isinstance(value, (tuple, list)):
        parts = [_rebuilt(item, replacements) for item in value]
        return kind(*parts) if hasattr(value, "_fields") else kind(parts)
    result, (items, attributes) = copy.copy(value), _parts(value)
    for key, item in items.items():
        result[key] = _rebuilt(item, replacements)
    for name, item in attributes.items():
        object.__setattr__(result, name, _rebuilt(item, replacements))
    return result


def share_elements(tensors: list[Any]) -> bool:
    """Whether two of them have an element in the same memory."""
    sharing = collections.defaultdict(list)
    for tensor in tensors:
        if tensor.numel():
            sharing[tensor.untyped_storage().data_ptr()].append(tensor)
    for group in sharing.values():
        if len(group) == 1:
            continue
        if len({tensor.dtype for tensor in group}) > 1:
            return True
        taken = torch.zeros(
            group[0].untyped_storage().nbytes() // group[0].element_size(), dtype=torch.bool, device="cpu"
        )
        for tensor in group:
            marks = taken.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            if marks.any():
                return True
            marks.fill_(True)
    return False
