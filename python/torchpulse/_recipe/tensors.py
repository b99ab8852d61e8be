"""Finds and replaces the tensors in a model's arguments and results."""

import copy
import dataclasses
import types
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._recipe.loaders import kinds

_DEEPEST = 6

# Whether the backward pass that is under way was given retain_graph=True.
keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


def map_tensors(change: Callable[[Any], Any], value: Any, in_objects: bool = False, depth: int = 0) -> Any:
    """A container is rebuilt only if something in it changed.

    With `in_objects`, the attributes of distributions and of the script's own objects are replaced in place.
    """
    if isinstance(value, torch.Tensor):
        return change(value)
    if depth > _DEEPEST or value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, (tuple, list)):
        items = [map_tensors(change, item, in_objects, depth + 1) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    assign: Any = object.__setattr__
    in_place = False
    if isinstance(value, (dict, UserDict)):  # a tokenizer's output is the second
        fields = dict(value)
        assign = type(value).__setitem__
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    elif in_objects and _holds_results(value):
        fields = dict(vars(value))
        in_place = True
    else:
        return value
    mapped = {key: map_tensors(change, old, in_objects, depth + 1) for key, old in fields.items()}
    changed = {key: new for key, new in mapped.items() if new is not fields[key]}
    result = copy.copy(value) if changed and not in_place else value
    for key, new in changed.items():
        assign(result, key, new)
    return result


def tensors_in(value: Any) -> list[Any]:
    found = []

    def keep(tensor: Any) -> Any:
        found.append(tensor)
        return tensor

    map_tensors(keep, value)
    return found


def _holds_results(value: Any) -> bool:
    if isinstance(value, (torch.distributions.Distribution, types.SimpleNamespace)):
        return True
    is_data = hasattr(value, "__dict__") and not isinstance(value, (torch.nn.Module, type))
    return is_data and kinds.is_users_class(type(value))


def gradients_of(roots: Any, seeds: Any, sources: Any, keep: bool = False, differentiable: bool = False) -> list[Any]:
    """As torch.autograd.grad with allow_unused, which loss scaling would take for a call of the script's."""
    engine = torch.autograd.Variable._execution_engine
    return list(engine.run_backward(tuple(roots), tuple(seeds), keep, differentiable, tuple(sources), True, False))


def nodes_behind(roots: list[Any]) -> list[Any]:
    """Every node of autograd's graph that a backward pass from these tensors would run."""
    nodes = [root.grad_fn for root in roots if getattr(root, "grad_fn", None) is not None]
    seen = set(nodes)
    for node in nodes:
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)
    return nodes
