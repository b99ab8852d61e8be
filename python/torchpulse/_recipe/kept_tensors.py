"""Gives float32 back to the tensors that `forward` has left in a model's attributes and buffers under autocast.

The script reads them, a checkpoint stores them, and a later call may run in float32.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import torch

# Of a longer list or dictionary, only the latest items are looked at.
_MOST_ITEMS = 256
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"_buffers"}


class KeptTensors:
    def __init__(self, model: Any, lowered: Any) -> None:
        self._lowered = lowered
        self._calls = 0
        self._is_settled = True
        self._keepers: weakref.WeakSet[Any] = weakref.WeakSet()
        # What has 16 bits before the first call has them by the script's own choice.
        self._own: set[tuple[int, Any]] = set()
        self._own = {(id(holder), key) for part in model.modules() for holder, key in self._places(part)}

    def after_lowered_call(self, model: Any) -> None:
        """A tensor that is part of a graph stays, as the script may ask for its gradient."""
        self._calls += 1
        self._is_settled = False
        # The whole model is searched ever more rarely.
        searches = self._calls.bit_count() == 1
        for part in model.modules() if searches else list(self._keepers):
            self._widen(part, in_graphs=False)

    def before_plain_call(self, model: Any) -> None:
        if not self._is_settled:
            self._is_settled = True
            for part in model.modules():
                self._widen(part, in_graphs=True)

    def _widen(self, module: Any, in_graphs: bool) -> None:
        def widened(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(widened, value))
            return value.float() if self._is_lowered(value) and (in_graphs or not value.requires_grad) else value

        for holder, key in list(self._places(module)):
            holder[key] = widened(holder[key])
            if type(module).__hash__ is not None:
                self._keepers.add(module)

    def _places(self, module: Any) -> Iterator[tuple[Any, Any]]:
        """The containers and keys at which a lowered tensor, or a tuple with one, lies."""
        attributes = vars(module)
        for name in attributes.keys() - _OF_EVERY_MODULE:
            value = attributes[name]
            places = [(attributes, name)]
            if isinstance(value, (list, dict)):
                keys = reversed(range(len(value)) if isinstance(value, list) else value)
                places += [(value, key) for key, _ in zip(keys, range(_MOST_ITEMS), strict=False)]
            for holder, key in places:
                if self._is_lowered(holder[key]) and (id(holder), key) not in self._own:
                    yield holder, key

    def _is_lowered(self, value: Any) -> bool:
        if type(value) is tuple:
            return any(map(self._is_lowered, value[:_MOST_ITEMS]))
        return type(value) is torch.Tensor and value.dtype == self._lowered
