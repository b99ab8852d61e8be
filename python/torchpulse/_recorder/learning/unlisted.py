"""Finds layers and parameters that a model keeps in a plain list or dict, where parameters() does not see them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from torchpulse._recorder import contents
from torchpulse._recorder.learning.reading import gradient_of

_MOST_ITEMS = 64


def _items(value: Any, depth: int = 2) -> Iterator[Any]:
    for item in itertools.islice(value.values() if type(value) is dict else value, _MOST_ITEMS):
        if type(item) not in (list, tuple, dict):
            yield item
        elif depth > 1:
            yield from _items(item, depth - 1)


def _weights(torch: Any, item: Any) -> list[Any]:
    if issubclass(type(item), torch.nn.Module):
        return contents.tensors(contents.modules(item), "_parameters")
    return [item] if type(item) is torch.nn.Parameter else []


def unlisted_weights(torch: Any, model: Any, listed: set[int]) -> dict[str, list[set[int]]]:
    """By the collection's name: for each item, the addresses of its unlisted weights that have a gradient."""
    found: dict[str, list[set[int]]] = {}
    for name, layer in contents.named_modules(model):
        for key, value in list(object.__getattribute__(layer, "__dict__").items()):
            if type(value) not in (list, tuple, dict) or key in ("_modules", "_parameters", "_buffers"):
                continue
            for item in _items(value):
                trained = {id(tensor) for tensor in _weights(torch, item) if gradient_of(tensor) is not None}
                if trained - listed:
                    found.setdefault(f"{name}.{key}" if name else key, []).append(trained - listed)
    return found
