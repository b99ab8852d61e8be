"""Reads from the script's tensors without changing them, copying them whole or running the script's code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from torchpulse._guest.guard import ScriptError
from torchpulse._recorder import contents

WINDOW = 256  # elements in a sample
_PIECE = 1 << 22  # elements that one operator is given, which bounds whatever temporary it makes
_MOST_ITEMS = 16  # of a collection


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def gradient_of(parameter: Any) -> Any:
    """Asking any other tensor than a leaf would warn."""
    return parameter.grad if parameter.is_leaf else None


def tensors_in(torch: Any, value: Any, name: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Those of a batch or an output, which may be nested in tuples, lists and mappings."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield name, value
        return
    items: Any = ()
    if issubclass(kind, dict):
        items = ((key, item) for key, item in dict.items(value) if type(key) in (str, int))
    elif issubclass(kind, tuple):
        items = enumerate(tuple.__iter__(value))
    elif issubclass(kind, list):
        items = enumerate(list.__iter__(value))
    elif any(base.__name__ == "UserDict" for base in kind.__mro__):
        yield from tensors_in(torch, contents.stored(value, "data"), name, depth)
    for key, item in list(itertools.islice(items, _MOST_ITEMS if depth > 0 else 0)):
        yield from tensors_in(torch, item, f"{name}[{key!r}]", depth - 1)


class Reader:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
        self._plain_dispatch = torch.Tensor.__torch_dispatch__
        self.only_cpu = False

    def is_unseen(self) -> bool:
        """False while a mode, a transform or a profiler of the script's would see our operators."""
        native = self._torch._C
        in_transform = native._functorch.peek_interpreter_stack() is not None
        return not (native._len_torch_dispatch_stack() or in_transform or self._torch.autograd._profiler_enabled())

    def local(self, tensor: Any) -> Any:
        """The floating-point values that this process holds of it, outside the graph. None if they cannot be read."""
        torch = self._torch
        if type(tensor).__name__ == "DTensor":
            tensor = getattr(tensor, "_local_tensor", None)
        kind = type(tensor)
        if not issubclass(kind, torch.Tensor) or kind.__torch_dispatch__ is not self._plain_dispatch:
            return None
        if tensor.dtype not in self._dtypes or tensor.is_nested or not self._may_wait_for(tensor.device.type):
            return None
        if tensor.layout is torch.sparse_coo:
            return tensor.detach().coalesce().values()
        if tensor.layout is not torch.strided or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return None
        # FSDP frees the memory under a tensor, and leaves its shape.
        return tensor.detach() if tensor.numel() > 0 and tensor.untyped_storage().nbytes() > 0 else None

    def _may_wait_for(self, device_type: str) -> bool:
        if device_type == "cpu" or self.only_cpu:
            return device_type == "cpu"
        cuda = self._torch.cuda
        if device_type == "cuda":
            return not cuda.is_current_stream_capturing() and cuda.get_sync_debug_mode() == 0
        return device_type == "mps"

    def flat(self, tensor: Any) -> Any:
        """The same as a view of one dimension, in the order of its memory. None also if that has gaps."""
        values = self.local(tensor)
        if values is not None and not values.is_contiguous():
            values = values.permute(sorted(range(values.dim()), key=values.stride, reverse=True))
        return values.view(-1) if values is not None and values.is_contiguous() else None

    def read(self, tensor: Any) -> Any:
        """Waits for the GPU."""
        if tensor.device.type == "mps":
            try:
                self._torch.mps.synchronize()
            except RuntimeError as error:
                # From 2.11 a kernel's error goes to whoever waits next, and only once.
                raise ScriptError(error) from None
        return tensor.tolist()

    def window(self, tensor: Any, start: int = 0) -> list[float]:
        """A plain copy to the host, which runs no kernel. Empty if the tensor cannot be read."""
        values = self.flat(tensor)
        return [] if values is None else self.read(values[start : start + WINDOW])

    def is_matrix(self, value: Any) -> bool:
        """Whether it is a small, plain one that can be read."""
        torch = self._torch
        if type(value) is not torch.Tensor or value.is_nested or value.layout is not torch.strided:
            return False
        return value.dim() == 2 and 0 < value.numel() <= _PIECE and self._may_wait_for(value.device.type)

    def norms(self, tensors: list[Any]) -> list[float | None]:
        """The L2 norm of each, with one wait for each device and data type."""
        torch = self._torch
        groups: dict[tuple[Any, Any], list[tuple[int, Any]]] = {}
        for index, tensor in enumerate(tensors):
            if (values := self.flat(tensor)) is not None:
                whole = values.is_cuda or values.numel() <= _PIECE
                pieces = [values] if whole else values.split(_PIECE)
                groups.setdefault((values.device, values.dtype), []).extend((index, piece) for piece in pieces)
        norms: list[float | None] = [None] * len(tensors)
        for (device, _), group in groups.items():
            pieces = [piece for _, piece in group]
            parts = torch._foreach_norm(pieces) if device.type == "cuda" else map(torch.linalg.vector_norm, pieces)
            for (index, _), part in zip(group, self.read(torch.stack(list(parts))), strict=True):
                norms[index] = math.hypot(norms[index] or 0.0, part)
        return norms

    def fault(self, tensor: Any, most: int | None = None, masks: bool = True) -> str | None:
        """ "nan", "inf" or None, for its first `most` elements. With `masks`, -inf is no fault."""
        values = self.flat(tensor)
        if values is None:
            values = self.local(tensor)
            if values is None or (most is not None and values.numel() > most):
                return None
        elif most is not None:
            values = values[:most]
        if values.numel() <= WINDOW:
            numbers = self.read(values.reshape(-1))
            infinite = math.inf in numbers or (not masks and -math.inf in numbers)
            return "nan" if any(map(math.isnan, numbers)) else "inf" if infinite else None
        for piece in values.split(_PIECE):
            # Comparisons, since not every device's max() passes a NaN on.
            fine = piece < math.inf if masks else piece.isfinite()
            if not self.read(fine.all()):
                return "nan" if self.read(piece.isnan().any()) else "inf"
        return None

    def first_faulty(self, named: list[tuple[str, Any]]) -> str | None:
        """Of many tensors, most of which are finite."""
        norms = self.norms([tensor for _, tensor in named])
        doubtful = (pair for pair, norm in zip(named, norms, strict=True) if norm and not math.isfinite(norm))
        return next((name for name, tensor in doubtful if self.fault(tensor)), None)
