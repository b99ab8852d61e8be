"""Checks every operator's result, and follows each value that is not finite from where it arose.

Only `run --find-nan` imports it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchpulse._guest import guard
from torchpulse._guest.user_code import Line, user_line
from torchpulse._recorder.learning.reading import Reader, dtype_name

Layer = tuple[str, str]  # name and class

_MOST_NODES = 200_000
# Their results hold whatever was in the memory before.
_UNWRITTEN = ("empty", "new_empty", "resize", "set_")
# An infinity from these is a mask, and does no harm until an operator makes a NaN of it.
_MASKING = ("masked_fill", "fill", "full", "new_full", "where", "scalar_tensor", "index_put", "index_fill", "scatter")


class Origin(NamedTuple):
    stage: str
    op: str
    line: Line | None
    layer: Layer | None
    dtype: str
    nan: bool
    step: int


def _flattened(values: Sequence[Any]) -> list[Any]:
    items = (item for value in values for item in (value if isinstance(value, (list, tuple)) else (value,)))
    return [item for item in items if isinstance(item, torch.Tensor)]


def _written(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given = {**dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)), **kwargs}
    names = (
        argument.name for argument in func._schema.arguments if argument.alias_info and argument.alias_info.is_write
    )
    return _flattened([given.get(name) for name in names])


class NanTrail(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, guarded: Callable[..., None]) -> None:
        super().__init__()
        self.checking = True
        self.step = 0
        self.updating = False
        self.layers: list[Layer] = []
        self._guarded = guarded
        self._reader = Reader(torch)
        self._origins: dict[int, Origin] = {}  # by the address of a storage
        self._forward: dict[int, tuple[str, Line | None, Layer | None]] = {}  # by the number of an autograd node

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.checking or getattr(func, "is_view", True) or func.namespace != "aten":
            return func(*args, **kwargs)
        inherited: list[Origin] = []
        with guard.muted():
            self._guarded(self._check_inputs, func, args, inherited)
        out = func(*args, **kwargs)
        with guard.muted():
            self._guarded(self._check_results, func, _flattened([out]) or _written(func, args, kwargs), inherited)
        return out

    def _key(self, tensor: Any) -> int | None:
        values = self._reader.local(tensor) if tensor.layout is torch.strided else None
        return None if values is None else values.untyped_storage().data_ptr()

    def origin_of(self, tensor: Any, op: str = "") -> Origin | None:
        """None if it is finite. A value that no operator was seen to make came in from outside."""
        key = self._key(tensor)
        fault = key is not None and self._reader.fault(tensor, masks=False)
        if key is None or not fault:
            return None
        layer = self.layers[-1] if self.layers else None
        return self._origins.get(key) or Origin(
            "data", op, user_line(), layer, dtype_name(tensor), fault == "nan", self.step
        )

    def _check_inputs(self, func: Any, args: Sequence[Any], inherited: list[Origin]) -> None:
        op = func.overloadpacket.__name__
        # These only write to their first argument, or take its shape.
        ignores_first = op in ("copy_", "zero_", "fill_", "normal_", "uniform_", "bernoulli_") or op.endswith("_like")
        if not op.startswith(_UNWRITTEN):
            origins = (self.origin_of(tensor, op) for tensor in _flattened(args[ignores_first:]))
            inherited += [origin for origin in origins if origin is not None]

    def _check_results(self, func: Any, results: list[Any], inherited: list[Origin]) -> None:
        op = func.overloadpacket.__name__
        if op.startswith(_UNWRITTEN):
            return
        stage, source = self._source(op)
        for tensor in results:
            key = self._key(tensor)
            fault = key is not None and self._reader.fault(tensor, masks=False)
            if key is None:
                continue
            if not fault:
                if tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes():
                    self._origins.pop(key, None)
                continue
            own = Origin(stage, *source, dtype_name(tensor), fault == "nan", self.step)
            causes = [origin for origin in inherited if origin.nan]
            causes += [origin for origin in inherited if not (own.nan and self._is_mask(origin))]
            self._origins[key] = causes[0] if causes else own

    @staticmethod
    def _is_mask(origin: Origin) -> bool:
        return origin.op.startswith(_MASKING)

    def _source(self, op: str) -> tuple[str, tuple[str, Line | None, Layer | None]]:
        """An operator of the backward pass is put down to the forward operator whose gradient it computes."""
        here = (op, user_line(), self.layers[-1] if self.layers else None)
        node = torch._C._current_autograd_node()
        if node is not None:
            number = node._sequence_nr() if hasattr(node, "_sequence_nr") else -1
            return "backward", self._forward.get(number, (type(node).__name__, here[1], None))
        if len(self._forward) > _MOST_NODES:
            self._forward.clear()
        # Autograd has numbered this operator's node already, if it has one.
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, here)
        return "update" if self.updating else "forward", here
