"""Runs the script's outermost modules under autocast, on channels_last inputs, or compiled.

nn.Module sends its calls to `_compiled_call_impl` if that is set, and leaves it out of pickles and copies. A default
on the class sees each module's first call, and then steps aside: the modules inside a model cost nothing.
"""

import copy
import dataclasses
import itertools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe.precision import HalfPrecision
from torchpulse._recipe.warnings import in_trial, warn

_numbers = itertools.count()


def _is_compiling() -> bool:
    return "torch._dynamo" in sys.modules and torch._dynamo.is_compiling()


is_compiling = getattr(torch.compiler, "is_compiling", _is_compiling)


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """A container is rebuilt only if something in it changed; an object of another kind is left as it is."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(change, item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        fields, assign = dict(value), type(value).__setitem__
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        assign = object.__setattr__
    else:
        return value
    changed = {key: new for key, old in fields.items() if (new := map_tensors(change, old)) is not old}
    result = copy.copy(value) if changed else value
    for key, new in changed.items():
        assign(result, key, new)
    return result


def _to_channels_last(tensor: Any) -> Any:
    is_image = tensor.dim() == 4 and tensor.is_floating_point() and tensor.layout == torch.strided
    return tensor.contiguous(memory_format=torch.channels_last) if is_image else tensor


def _call(module: Any, *args: Any, **kwargs: Any) -> Any:
    return module._call_impl(*args, **kwargs)


def _compile(mode: str) -> Callable[..., Any]:
    # The compiler counts recompilations for each code object and gives up at eight, so each model gets its own.
    code = _call.__code__.replace(co_name=f"model_{next(_numbers)}")
    return torch.compile(types.FunctionType(code, globals()), mode=mode)  # type: ignore[no-any-return]


class _Model:
    """The call of one outermost module."""

    depth = 0

    def __init__(self, module: Any, settings: dict[str, Any], half: HalfPrecision | None, own: Any = None) -> None:
        self._module = weakref.ref(module)  # it holds us, and a cycle would keep its memory after `del model`
        self._plain = _call if own is None else lambda _, *args, **kwargs: own(*args, **kwargs)
        self._half = half
        # Only the inputs change layout. Convolutions follow them, and checkpoints stay as they were.
        self._channels_last = settings.get("channels_last", False)
        mode = None if own or any(hasattr(part, "_orig_mod") for part in module.modules()) else settings.get("compile")
        self._compiled = _compile(mode) if mode else None
        self._replays = mode == "reduce-overhead"
        if half:
            half.track(module.parameters())

    def __reduce__(self) -> tuple[Any, ...]:
        """Some modules copy all of their attributes, as LSTM and LightningModule do. A copy must not call this one."""
        return type(None), ()

    @staticmethod
    def _device_of(module: Any) -> str:
        return str(next(module.parameters()).device.type)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if is_compiling():
            return self._plain(module, *args, **kwargs)
        if self._channels_last:
            args, kwargs = map_tensors(_to_channels_last, (args, kwargs))
        _Model.depth += 1
        try:
            if self._half is None:
                output = self._run(module, args, kwargs)
            else:
                with self._half.autocast(self._device_of(module)):
                    output = self._run(module, args, kwargs)
        finally:
            _Model.depth -= 1
        needs_restoring = self._half or self._channels_last or self._replays
        return map_tensors(self._restore, output) if needs_restoring else output

    def _run(self, module: Any, args: Any, kwargs: Any) -> Any:
        # Evaluation and generation bring shapes of their own, and would be compiled again for little.
        if self._compiled and torch.is_grad_enabled():
            try:
                return self._compiled(module, *args, **kwargs)
            except torch._dynamo.exc.TorchDynamoException as error:
                if in_trial():
                    raise
                self._compiled = None
                warn(f"{type(module).__name__} runs uncompiled, as torch.compile failed: {str(error).splitlines()[0]}")
        return self._plain(module, *args, **kwargs)

    def _restore(self, tensor: Any) -> Any:
        """The script gets what it got before: float32, the usual layout, and memory that no replay overwrites."""
        result = tensor.float() if self._half and tensor.dtype == self._half.dtype else tensor
        if self._channels_last and result.dim() == 4 and result.layout == torch.strided:
            result = result.contiguous()
        return result.clone() if self._replays and result is tensor else result


def configure(settings: dict[str, Any], half: HalfPrecision | None) -> None:
    if not (half or settings.get("channels_last") or settings.get("compile")):
        return

    def adopt(module: Any, own: Any = None) -> None:
        if _Model.depth > 0 or next(module.parameters(), None) is None:
            vars(module)["_compiled_call_impl"] = own
            return
        for part in module.modules():
            if isinstance(vars(part).setdefault("_compiled_call_impl", None), _Model):
                vars(part)["_compiled_call_impl"] = None
        vars(module)["_compiled_call_impl"] = _Model(module, settings, half, own)

    def first_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self._call_impl(*args, **kwargs)
        adopt(self)
        return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)

    def compile_in_place(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        adopt(self, self._compiled_call_impl)

    def replicate(original: Any, self: Any) -> Any:
        replica = original(self)
        vars(replica)["_compiled_call_impl"] = None  # DataParallel's copy would call the module that it came from
        return replica

    torch.nn.Module._compiled_call_impl = first_call
    patch.permanent.wrap(torch.nn.Module, "compile", compile_in_place)
    patch.permanent.wrap(torch.nn.Module, "_replicate_for_data_parallel", replicate)
