"""Carries a batch out of a worker, so that the script gets what it would have read itself.

A tensor arrives in ordinary memory: shared memory cannot be resized, and takes a descriptor for as long as the script
keeps the tensor. An object of the dataset arrives as that very object, which the script may change or look up.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from torchpulse._recipe.loaders import fingerprint

# Up to this size, the bytes cost less to send than a descriptor of shared memory.
_MOST_INLINE_BYTES = 2**14


class Parcel(NamedTuple):
    pickled: bytes
    tensors: list[Any]  # left to PyTorch, which shares and pins them


class _Original(NamedTuple):
    address: int  # its id in the script's process
    checksum: int | None
    copy: bytes  # for when the two processes' objects differ


class _Compact(pickle.Pickler):
    """PyTorch pickles a view with all of the tensor that it is a view of."""

    def reducer_override(self, value: Any) -> Any:
        return value.clone().__reduce_ex__(2) if _is_bare(value) and _is_part(value) else NotImplemented


class _Packer(_Compact):
    def __init__(self, file: Any, address_of: Callable[[int], int | None], pin: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[Any] = []
        self._address_of = address_of
        self._pin = pin
        self._positions: dict[int, tuple[int, Any]] = {}  # with the tensor, so that its id is not used again

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (int, float, str, tuple):
            return None
        if (address := self._address_of(id(value))) is not None and not callable(value):
            return tuple(_Original(address, fingerprint.of(value), _pickled(value)))
        if not _is_bare(value) or (_size(value) <= _MOST_INLINE_BYTES and not self._pin):
            return None
        if id(value) not in self._positions:
            self._positions[id(value)] = (len(self.tensors), value)
            self.tensors.append(value.clone() if _is_part(value) else value)
        return self._positions[id(value)][0]


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel, objects: Mapping[int, Any]) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self._tensors = [tensor.clone() if tensor.is_shared() else tensor for tensor in parcel.tensors]
        self._objects = objects

    def persistent_load(self, key: Any) -> Any:
        if isinstance(key, int):
            return self._tensors[key]
        original = _Original(*key)
        own = self._objects[original.address]
        is_same = original.checksum is not None and fingerprint.of(own) == original.checksum
        return own if is_same else pickle.loads(original.copy)


def _is_bare(value: Any) -> bool:
    is_plain = type(value) is torch.Tensor and fingerprint.is_plain_tensor(value)
    return is_plain and not value.requires_grad and not vars(value)


def _size(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _is_part(tensor: Any) -> bool:
    return bool(tensor.untyped_storage().nbytes() > _size(tensor))


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Compact(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def pack(batch: Any, address_of: Callable[[int], int | None], pin: bool) -> Parcel:
    """`address_of` gives, for the id of a part of the dataset here, its id in the script's process."""
    file = io.BytesIO()
    packer = _Packer(file, address_of, pin)
    packer.dump(batch)
    return Parcel(file.getvalue(), packer.tensors)


def unpack(parcel: Parcel, objects: Mapping[int, Any]) -> Any:
    """`objects` are the parts of the dataset, by id."""
    return _Unpacker(parcel, objects).load()
