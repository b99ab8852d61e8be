"""Looks into the script's modules and datasets without running its code: no override, property or __len__."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

# Their __len__ reads a table of their own, and asks nothing that the script could have given them.
_SELF_CONTAINED = ("torchvision.datasets.", "datasets.arrow_dataset")


def modules(root: Any) -> list[Any]:
    found = {id(root): root}
    pending = [root]
    while pending:
        for _, child in pending.pop()._modules.items():
            if child is not None and id(child) not in found:
                found[id(child)] = child
                pending.append(child)
    return list(found.values())


def named_modules(root: Any) -> list[tuple[str, Any]]:
    """Each once, in the order in which they were registered. The root's name is empty."""
    found: dict[int, tuple[str, Any]] = {}
    pending = [("", root)]
    while pending:
        name, module = pending.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = (name, module)
            prefix = f"{name}." if name else ""
            pending += reversed([(prefix + key, child) for key, child in module._modules.items()])
    return list(found.values())


def named_tensors(root: Any, table: str = "_parameters") -> list[tuple[str, Any]]:
    """Each once. `table` is "_parameters" or "_buffers"."""
    found: dict[int, tuple[str, Any]] = {}
    for name, part in named_modules(root):
        for key, tensor in getattr(part, table).items():
            if tensor is not None:
                found.setdefault(id(tensor), (f"{name}.{key}" if name else key, tensor))
    return list(found.values())


def tensors(parts: list[Any], table: str) -> list[Any]:
    """Each once. `table` is "_parameters" or "_buffers"."""
    found = {id(tensor): tensor for part in parts for _, tensor in getattr(part, table).items() if tensor is not None}
    return list(found.values())


def _subclasses(root: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(root)
    for child in children:
        yield child
        yield from _subclasses(child)


def calling_class(torch: Any, frame: FrameType | None) -> str:
    """The outermost module class with a method on the stack, or an empty string."""
    codes = []
    while frame is not None:
        if frame.f_code.co_argcount > 0:
            codes.append(frame.f_code)
        frame = frame.f_back
    classes = list(_subclasses(torch.nn.Module)) if codes else []
    for code in reversed(codes):
        for kind in classes:
            method = vars(kind).get(code.co_name)
            while type(method) is FunctionType:
                if method.__code__ is code:
                    return kind.__name__
                method = vars(method).get("__wrapped__")
    return ""


def stored(holder: Any, name: str) -> Any:
    """From the object's own dictionary."""
    try:
        return object.__getattribute__(holder, "__dict__").get(name)
    except AttributeError:
        return None


def length(data: Any, of_part: Callable[[Any], int | None] | None = None) -> int | None:
    """Of a dataset, or of a sampler of PyTorch's own. None if only the script's code could tell.

    `of_part` measures what such a dataset or sampler is made from, in place of this function.
    """
    measure = of_part or length
    torch = sys.modules["torch"]
    tools = torch.utils.data
    owner = next((kind for kind in type(data).__mro__ if "__len__" in vars(kind)), None)
    if owner is None:
        return None
    if owner.__module__ in ("builtins", "numpy") or (type(data) is torch.Tensor and data.dim() > 0):
        return len(data)
    if owner.__module__.startswith(_SELF_CONTAINED) and type(data).__module__.startswith(_SELF_CONTAINED):
        return len(data)
    if not owner.__module__.startswith("torch.utils.data."):
        return None
    fields = vars(data)
    if owner is tools.TensorDataset:
        return measure(fields.get("tensors", [None])[0])
    if owner in (tools.Subset, tools.SubsetRandomSampler):
        return measure(fields.get("indices"))
    if owner is tools.ConcatDataset:
        return fields.get("cumulative_sizes", [None])[-1]
    if owner in (tools.SequentialSampler, tools.RandomSampler):
        return fields.get("_num_samples") or measure(fields.get("data_source"))
    if owner in (tools.WeightedRandomSampler, tools.DistributedSampler):
        return fields.get("num_samples")
    if owner is tools.BatchSampler and (samples := measure(fields.get("sampler"))) is not None:
        size = fields.get("batch_size")
        return size and (samples // size if fields.get("drop_last") else -(-samples // size))
    return None
