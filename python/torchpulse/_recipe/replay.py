"""Lets a block's second forward pass see what its first one saw, and leave no trace.

PyTorch's checkpoint does so for the random numbers of the CPU and of CUDA only. It would update a BatchNorm's
statistics twice, and on MPS draw another dropout mask.
"""

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

# A larger buffer is taken for a constant, such as a mask, until it is seen to change.
_SMALL_BUFFER = 1 << 16


def _generators_in(modules: list[Any], on_mps: bool) -> list[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to read and set the state of each: the process's own, and those of the modules and of their files."""
    numpy = sys.modules.get("numpy.random")
    found: list[Any] = [(random.getstate, random.setstate)]
    found += [(numpy.get_state, numpy.set_state)] if numpy else []
    found += [(torch.mps.get_rng_state, torch.mps.set_rng_state)] if on_mps else []
    files = {sys.modules.get(name) for name in {type(it).__module__ for it in modules} if not name.startswith("torch.")}
    for value in (value for holder in (*modules, *files - {None}) for value in list(vars(holder).values())):
        if type(value) is torch.Generator or (numpy and type(value) is numpy.RandomState):
            found.append((value.get_state, value.set_state))
        elif type(value) is random.Random:
            found.append((value.getstate, value.setstate))
        elif numpy and type(value) is numpy.Generator:
            found.append(
                (partial(getattr, value.bit_generator, "state"), partial(setattr, value.bit_generator, "state"))
            )
    return found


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
        self._modules, self._changing = modules, changing
        self._generators = _generators_in(modules, on_mps)
        self._random = self._random_state()
        with torch.no_grad():
            self._before = [_copy_of(vars(module), changing) for module in modules]
        buffers = (item for module in modules for item in module._buffers.items())
        self._large = [(name, it, it._version) for name, it in buffers if it is not None and it.numel() > _SMALL_BUFFER]
        self._present: tuple[Any, list[dict[str, Any]]] = ((), [])

    def _random_state(self) -> tuple[Any, ...]:
        return tuple(read() for read, _ in self._generators)

    def end_first_pass(self) -> None:
        self._changing.update(name for name, buffer, version in self._large if buffer._version != version)

    def __enter__(self) -> None:
        self._present = self._random_state(), [vars(module).copy() for module in self._modules]
        with torch.no_grad():
            self._put(self._random, [_copy_of(before, self._changing) for before in self._before])

    def __exit__(self, *error: object) -> None:
        self._put(*self._present)
        self._present = ((), [])

    def _put(self, random_state: tuple[Any, ...], attributes: list[dict[str, Any]]) -> None:
        for (_, write), state in zip(self._generators, random_state, strict=True):
            write(state)
        for module, wanted in zip(self._modules, attributes, strict=True):
            vars(module).update(wanted)
            for name in vars(module).keys() - wanted.keys():
                del vars(module)[name]
