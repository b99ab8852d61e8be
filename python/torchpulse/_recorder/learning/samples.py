"""Tells whether weights change, from a few hundred elements of a few tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchpulse._recorder.learning.reading import WINDOW, Reader, dtype_name, gradient_of

_TENSORS = 6


def spread(items: list[Any], most: int) -> list[Any]:
    """Evenly, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


class Change(NamedTuple):
    any: bool | None = None
    share: float | None = None
    dtype: str | None = None


@dataclass
class _Window:
    start: int
    values: list[float]
    pushed: list[bool]  # by a gradient; empty if that is not known


class Sample:
    """It knows tensors by their place in a list and their address, and keeps none alive."""

    def __init__(self, reader: Reader, tensors: list[Any], with_gradients: bool = False) -> None:
        self._reader = reader
        self._windows: dict[tuple[int, int], _Window] = {}
        places = [index for index, tensor in enumerate(tensors) if tensor.requires_grad]
        places = [index for index in places if gradient_of(tensors[index]) is not None] or places
        # Matrices hold nearly all of a model, and biases that begin at 0 change at any rate.
        matrices = [index for index in places if tensors[index].dim() > 1]
        for index in {*spread(matrices, _TENSORS - 2), *spread(places or list(range(len(tensors))), 2)}:
            tensor = tensors[index]
            start, pushed = self._aim(tensor) if with_gradients else (0, [])
            if values := reader.window(tensor, start):
                self._windows[index, id(tensor)] = _Window(start, values, pushed)

    def _aim(self, tensor: Any) -> tuple[int, list[bool]]:
        """At elements that have a gradient: most rows of an embedding have none."""
        reader, gradient = self._reader, gradient_of(tensor)
        if gradient is None:
            return 0, []
        if gradient.is_sparse:
            rows = gradient._indices()
            if reader.local(tensor) is None or rows.numel() == 0:
                return 0, []
            return reader.read(rows[0, -1]) * tensor.stride(0), []
        start, values = 0, reader.window(gradient)
        if len(values) == WINDOW and not any(values):
            start = reader.read(reader.flat(gradient).argmax())
            values = reader.window(gradient, start)
        return start, [value != 0 for value in values]

    def change(self, tensors: list[Any]) -> Change:
        """Since the sample was taken. The share counts each tensor by its size."""
        changed: bool | None = None
        moved = total = 0.0
        largest = None
        for (index, address), window in self._windows.items():
            tensor = tensors[index] if index < len(tensors) else None
            values = self._reader.window(tensor, window.start) if id(tensor) == address else []
            if tensor is None or len(values) != len(window.values) or any(map(math.isnan, values)):
                continue
            differs = [old != new for old, new in zip(window.values, values, strict=True)]
            changed = changed or any(differs)
            if pushed := [differ for differ, push in zip(differs, window.pushed, strict=False) if push]:
                moved += tensor.numel() * sum(pushed) / len(pushed)
                total += tensor.numel()
            if largest is None or tensor.numel() > largest.numel():
                largest = tensor
        return Change(changed, moved / total if total else None, None if largest is None else dtype_name(largest))
