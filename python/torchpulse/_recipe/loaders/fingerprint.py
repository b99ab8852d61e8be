"""Checksums of values, equal in any process for values that are equal."""

import ctypes
import logging
import pickle
import types
import warnings
import zlib
from collections.abc import Collection
from typing import Any

import torch

from torchpulse._recipe.loaders import generators

TOO_LARGE = -1


class _TooLarge(Exception):
    pass


def of_array(array: Any) -> int:
    """Of the numbers in a NumPy array, or in a dense tensor on the CPU."""
    if not isinstance(array, torch.Tensor):
        return zlib.crc32(array.tobytes())
    dense = array.detach().contiguous()
    size = dense.numel() * dense.element_size()
    return zlib.crc32((ctypes.c_char * size).from_address(dense.data_ptr())) if size else 0


def is_plain_tensor(tensor: Any) -> bool:
    """Whether its numbers lie in this process's memory, where of_array() can read them."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or torch.nn.parameter.is_lazy(tensor):
        return False
    return tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested


class _Checksum:
    def __init__(self, most_bytes: float) -> None:
        self.value = 0
        self._room = most_bytes

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._room -= view.nbytes
        if self._room < 0:
            raise _TooLarge
        self.value = zlib.crc32(view, self.value)


class _Pickler(pickle.Pickler):
    def __init__(self, checksum: _Checksum, left_out: Collection[int]) -> None:
        super().__init__(checksum, protocol=5)
        self.fast = True  # no memo, so which equal parts are one object does not matter
        self._left_out = left_out

    def persistent_id(self, value: Any) -> str | None:
        kind = type(value)
        if kind in (int, float, str, tuple):
            return None
        if id(value) in self._left_out or generators.is_generator(kind) or issubclass(kind, logging.Logger):
            return kind.__name__
        if issubclass(kind, (type, types.FunctionType, types.ModuleType)):
            # Without the module: the script's own is __mp_main__ in a worker that was not forked.
            return str(getattr(value, "__qualname__", value.__name__))
        if kind in (set, frozenset):
            return str(sorted(str(of(item)) for item in value))
        if issubclass(kind, torch.Tensor):
            if value.device.type != "cpu" or value.grad_fn is not None:
                raise TypeError("a worker cannot send this tensor")
            if is_plain_tensor(value):
                return f"{value.dtype} {tuple(value.shape)} {of_array(value)}"
        return None


def of(value: Any, most_bytes: float = float("inf"), left_out: Collection[int] = ()) -> int | None:
    """None if it could not be sent between processes, and TOO_LARGE beyond `most_bytes`.

    The state of random generators does not count, nor do the objects whose ids are in `left_out`.
    """
    checksum = _Checksum(most_bytes)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _Pickler(checksum, left_out).dump(value)
    except _TooLarge:
        return TOO_LARGE
    except Exception:
        return None
    return checksum.value
