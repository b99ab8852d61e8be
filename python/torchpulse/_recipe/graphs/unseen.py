"""Lets a model run once more without the script noticing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchpulse._guest import guard
from torchpulse._recipe.graphs import device
from torchpulse._recipe.graphs.rehearsal import without_cast_cache
from torchpulse._recipe.tensors import map_tensors


class StandIns(TorchFunctionMode):  # type: ignore[misc]
    """Operators get the twins in place of the weights, whose hooks and gradients stay untouched."""

    def __init__(self, weights: list[Any], twins: list[Any]) -> None:
        super().__init__()
        self._by_id = dict(zip(map(id, weights), twins, strict=True))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_tensors(lambda tensor: self._by_id.get(id(tensor), tensor), (args, kwargs or {}))
        return function(*args, **kwargs)


def copy_all(targets: list[Any], sources: list[Any]) -> None:
    """One kernel for each type, and no mark that autograd would take for a change."""
    for dtype in {target.dtype for target in targets}:
        torch._foreach_copy_(*([one.data for one in side if one.dtype == dtype] for side in (targets, sources)))


@contextlib.contextmanager
def leaving_no_trace(buffers: list[Any], generator: Any) -> Iterator[None]:
    position, saved = device.random_position(generator), [buffer.detach().clone() for buffer in buffers]
    try:
        with guard.muted(), without_cast_cache():
            yield
    finally:
        device.set_random_position(generator, position)
        copy_all(buffers, saved)
