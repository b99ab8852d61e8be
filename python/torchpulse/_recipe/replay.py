"""Lets a block's second forward pass see what its first one saw, and leave no trace.

PyTorch's checkpoint does so for the random numbers of the CPU and of CUDA only. It would update a BatchNorm's
statistics twice, and on MPS draw another dropout mask.
"""

import random
import sys
from typing import Any

import torch

# A larger buffer is taken for a constant, such as a mask, until it is seen to change.
_SMALL_BUFFER = 1 << 16


def _random_state(on_mps: bool) -> tuple[Any, ...]:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and numpy.get_state(), torch.mps.get_rng_state() if on_mps else None


def _set_random_state(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    if state[1] is not None:
        sys.modules["numpy.random"].set_state(state[1])
    if state[2] is not None:
        torch.mps.set_rng_state(state[2])


def _copy_of(attributes: dict[str, Any], changing: set[str]) -> dict[str, Any]:
    copied = dict(attributes)
    for name, value in attributes.items():
        if type(value) is list or (type(value) is dict and value and name not in ("_modules", "_parameters")):
            copied[name] = value.copy()
    copied["_buffers"] = {
        name: buffer.clone() if buffer is not None and (buffer.numel() <= _SMALL_BUFFER or name in changing) else buffer
        for name, buffer in attributes["_buffers"].items()
    }
    return copied


class Replay:
    """Made before the first pass, and entered for each later one. `changing` learns the names of large buffers."""

    def __init__(self, modules: list[Any], on_mps: bool, changing: set[str]) -> None:
        self._modules, self._on_mps, self._changing = modules, on_mps, changing
        self._random = _random_state(on_mps)
        with torch.no_grad():
            self._before = [_copy_of(vars(module), changing) for module in modules]
        buffers = (item for module in modules for item in module._buffers.items())
        self._large = [(name, it, it._version) for name, it in buffers if it is not None and it.numel() > _SMALL_BUFFER]
        self._present: tuple[Any, list[dict[str, Any]]] = ((), [])

    def end_first_pass(self) -> None:
        self._changing.update(name for name, buffer, version in self._large if buffer._version != version)

    def __enter__(self) -> None:
        self._present = _random_state(self._on_mps), [vars(module).copy() for module in self._modules]
        with torch.no_grad():
            self._put(self._random, [_copy_of(before, self._changing) for before in self._before])

    def __exit__(self, *error: object) -> None:
        self._put(*self._present)
        self._present = ((), [])

    def _put(self, random_state: tuple[Any, ...], attributes: list[dict[str, Any]]) -> None:
        _set_random_state(random_state)
        for module, wanted in zip(self._modules, attributes, strict=True):
            vars(module).update(wanted)
            for name in vars(module).keys() - wanted.keys():
                del vars(module)[name]
