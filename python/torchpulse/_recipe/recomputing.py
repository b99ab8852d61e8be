"""Activation checkpointing: finds a model's repeated blocks, and runs the first so many percent of them twice."""

import contextlib
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from torchpulse._guest import patch
from torchpulse._recipe import status
from torchpulse._recipe.models import is_captured
from torchpulse._recipe.replay import Replay
from torchpulse._recipe.tensors import map_tensors, tensors_in

_NAME = "activation_checkpointing"
SETTINGS = {_NAME: "the script trained no uncompiled nn.Module with repeated blocks"}
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
_PLAIN_VALUES = (torch.Tensor, int, float, str, type(None), torch.dtype, torch.device)


def _has_weights(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _runs_of_layers(sequence: Any) -> list[list[Any]]:
    """A flat nn.Sequential in about √n parts. Each starts at weights, as an activation may work in place."""
    starts = [index for index, layer in enumerate(sequence) if _has_weights(layer) and index > 0]
    cuts = [0, *starts[round(math.sqrt(len(starts))) - 1 :: round(math.sqrt(len(starts)))], len(sequence)]
    return [list(sequence)[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]


def _blocks_in(module: Any, counts: Counter[type]) -> list[Any]:
    """The outermost modules that have layers inside and whose class comes more than once. A list is looked into."""
    found = []
    for child in module.children():
        parts = list(child.children())
        is_list = isinstance(child, _CONTAINERS[1:]) or (
            isinstance(child, _CONTAINERS) and all(part._modules for part in parts)
        )
        if parts and not is_list and counts[type(child)] > 1 and _has_weights(child):
            found.append(child)
        else:
            found += _blocks_in(child, counts)
    return found


def _is_plain(value: Any) -> bool:
    """Anything else may be changed by the block, as a cache of keys and values is."""
    return isinstance(value, _PLAIN_VALUES) or (isinstance(value, tuple) and all(map(_is_plain, value)))


class _Block:
    """Holds none of its modules, so that `del model` frees them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._changing: set[str] = set()
        self._is_tried = self._is_refused = False

    def _refuse(self, reason: str) -> None:
        self._is_refused = True
        status.declined([_NAME], f"a {self._name} {reason}")

    def run(self, layers: list[Any], call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        modules = [module for layer in layers for module in layer.modules()]
        if not all(map(_is_plain, (*args, *kwargs.values()))):
            self._refuse("is passed an object that it might change")
        elif any(module._forward_hooks or module._forward_pre_hooks for module in modules):
            self._refuse("has a hook, which would be called twice")
        if self._is_refused:
            return call(*args, **kwargs)
        inputs = tensors_in((args, kwargs))
        replay = Replay(modules, any(tensor.device.type == "mps" for tensor in inputs), self._changing)
        is_first, self._is_tried = not self._is_tried, True
        changed: list[tuple[int, Any]] = []

        def on_copies(*given: Any) -> Any:
            copies = map_tensors(torch.clone, (given, kwargs))
            output = call(*copies[0], **copies[1])
            changed[:] = [(index, it) for index, it in enumerate(tensors_in(copies)) if it._version > 0]
            return output

        def once_or_again(*given: Any) -> Any:
            with _inside(block=True):
                return on_copies(*given) if is_first else call(*given, **kwargs)

        # Its first call shows on copies whether it changes its inputs, which a second pass needs as they were.
        own = map_tensors(torch.clone, args) if is_first else args
        output = checkpoint(
            once_or_again, *own, use_reentrant=False, context_fn=lambda: (contextlib.nullcontext(), replay)
        )
        replay.end_first_pass()
        for index, copy in changed:
            inputs[index].copy_(copy)
            self._refuse("changes its input in place")
        changed.clear()
        if not self._is_refused:
            status.used(_NAME)
        return output


class _Calls(threading.local):
    in_model = False
    in_block = False


_calls = _Calls()


@contextlib.contextmanager
def _inside(block: bool) -> Any:
    before = _calls.in_model, _calls.in_block
    _calls.in_model, _calls.in_block = True, block
    try:
        yield
    finally:
        _calls.in_model, _calls.in_block = before


class _Recomputing:
    def __init__(self, percent: int) -> None:
        self._percent = percent
        self._searched: weakref.WeakSet[Any] = weakref.WeakSet()
        self._blocks: weakref.WeakKeyDictionary[Any, _Block] = weakref.WeakKeyDictionary()
        self._sequences: weakref.WeakKeyDictionary[Any, list[_Block]] = weakref.WeakKeyDictionary()

    def _first_of(self, blocks: list[Any]) -> list[Any]:
        """The backward pass frees the last ones first, so recomputing those saves least."""
        return blocks[: math.ceil(len(blocks) * self._percent / 100)]

    def _search(self, model: Any) -> None:
        self._searched.add(model)
        modules = list(model.modules())
        # A model of Hugging Face's knows its blocks, and what to do with its cache.
        own = next((it for it in modules if getattr(type(it), "supports_gradient_checkpointing", False) is True), None)
        if own is not None and hasattr(own, "gradient_checkpointing_enable"):
            own.gradient_checkpointing_enable({"use_reentrant": False})
            self._searched.update(modules)
            return status.used(_NAME)
        blocks = _blocks_in(model, Counter(map(type, modules)))
        for block in self._first_of(blocks):
            self._blocks.setdefault(block, _Block(type(block).__name__))
        for flat in modules if not blocks else ():
            if type(flat) is torch.nn.Sequential and "forward" not in vars(flat) and sum(map(_has_weights, flat)) >= 4:
                self._sequences[flat] = [_Block("Sequential") for _ in self._first_of(_runs_of_layers(flat))]

    def _run_in_parts(self, sequence: Any, value: Any) -> Any:
        blocks = self._sequences[sequence]
        for index, layers in enumerate(_runs_of_layers(sequence)):

            def call(value: Any, layers: list[Any] = layers) -> Any:
                for layer in layers:
                    value = layer(value)
                return value

            value = blocks[index].run(layers, call, (value,), {}) if index < len(blocks) else call(value)
        return value

    def _applies(self, module: Any) -> bool:
        is_hashable = type(module).__hash__ is not None
        return not is_captured() and not _calls.in_block and torch.is_grad_enabled() and is_hashable

    def call_module(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._applies(module):
            return original(module, *args, **kwargs)
        if not _calls.in_model:
            if module not in self._searched:
                self._search(module)
            with _inside(block=False):
                return self.call_module(original, module, *args, **kwargs)
        if module in self._blocks:
            return self._blocks[module].run([module], lambda *a, **k: original(module, *a, **k), args, kwargs)
        if module not in self._sequences or len(args) != 1 or kwargs:
            return original(module, *args, **kwargs)
        # For this call only, so that the module's hooks are called, and no copy of it has this attribute.
        vars(module)["forward"] = lambda value: self._run_in_parts(module, value)
        try:
            return original(module, *args)
        finally:
            vars(module).pop("forward", None)


def configure(settings: dict[str, Any]) -> None:
    recomputing = _Recomputing(settings[_NAME])
    patch.permanent.wrap(torch.nn.Module, "_call_impl", recomputing.call_module)
