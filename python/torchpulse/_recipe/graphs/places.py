"""Notices, in microseconds, that a value has been replaced or a tensor has moved."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, getitem, is_
from typing import Any

import torch

_PLAIN = (bool, int, float, str, bytes, type(None))
_address = torch.Tensor.data_ptr
_shape = attrgetter("shape")
_needs_gradient = attrgetter("requires_grad")


def _is_same(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if type(new) is tuple:
        return len(new) == len(old) and all(map(_is_same, new, old))
    return type(new) in _PLAIN and bool(new == old)


class Places:
    def __init__(self) -> None:
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._labels: list[str] = []
        self._containers: list[Any] = []
        self._sizes: list[int] = []
        self._container_labels: list[str] = []
        self._readings: list[tuple[Callable[[], Any], Any, str]] = []
        self._weights: list[Any] = []
        self._tensors: list[Any] = []
        self._addresses: list[int] = []
        self._shapes: list[Any] = []
        self._learning: list[bool] = []

    def __len__(self) -> int:
        return len(self._keys) + len(self._sizes)

    def add(self, holder: Any, key: Any, label: str) -> None:
        self._holders.append(holder)
        self._keys.append(key)
        self._values.append(holder[key])
        self._labels.append(label)

    def add_size(self, container: Any, label: str) -> None:
        self._containers.append(container)
        self._sizes.append(len(container))
        self._container_labels.append(label)

    def add_reading(self, read: Callable[[], Any], label: str) -> None:
        self._readings.append((read, read(), label))

    def set_tensors(self, weights: Iterable[Any], followers: Iterable[Any] = ()) -> None:
        """Of the `followers`, such as an optimizer's state, only the addresses can change by themselves."""
        self._weights = list(weights)
        self._tensors = [*self._weights, *followers]
        self._addresses = list(map(_address, self._tensors))
        self._shapes = list(map(_shape, self._weights))
        self._learning = list(map(_needs_gradient, self._weights))

    @contextlib.contextmanager
    def as_they_were(self) -> Iterator[None]:
        """Puts the attributes, items and globals back for a moment."""
        with contextlib.ExitStack() as stack:
            for holder, key, old in zip(self._holders, self._keys, self._values, strict=True):
                with contextlib.suppress(LookupError, TypeError):
                    if (new := holder[key]) is not old:
                        holder[key] = old
                        stack.callback(holder.__setitem__, key, new)
            yield

    def change(self) -> str | None:
        """The label of something that is no longer as it was."""
        if list(map(len, self._containers)) != self._sizes:
            sizes = zip(self._containers, self._sizes, self._container_labels, strict=True)
            return next(label for container, size, label in sizes if len(container) != size)
        try:
            if not all(map(is_, map(getitem, self._holders, self._keys), self._values)):
                news = list(map(getitem, self._holders, self._keys))
                for new, old, label in zip(news, self._values, self._labels, strict=True):
                    if not _is_same(new, old):
                        return label
                self._values = news
            for read, old, label in self._readings:
                if (new := read()) is not old and not _is_same(new, old):
                    return label
        except (LookupError, AttributeError, ValueError):
            return "a name that is gone"
        if list(map(_address, self._tensors)) != self._addresses:
            return "the memory of a weight"
        if list(map(_shape, self._weights)) != self._shapes:
            return "the shape of a weight"
        return None if list(map(_needs_gradient, self._weights)) == self._learning else "which layers are frozen"
