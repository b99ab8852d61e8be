"""Sees the script's calls into PyTorch, and turns each request for a GPU into a marked copy on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from torchpulse._check import copies, guards, habits, mixing, operators, placement, trace_log

_ATTRIBUTES_ON_GPU = {"device": placement.GPU, "is_mps": True, "is_cpu": False}
_NAMES_ONLY = {"device", "_parse_to", "__set__", "__delete__"}
_READS = {"tolist", "numpy", "__array__", "__repr__", "__format__"}
_CONVERSIONS = {"tensor", "as_tensor", "asarray"}
_METHOD_DEVICES = {"cpu": "cpu", "cuda": "cuda"}
# Their second result, the lengths, is on the CPU wherever the data is.
_PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
_AUTOCAST = {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "conv1d", "conv2d", "conv3d", "layer_norm"}
_AUTOCAST |= {"conv_transpose2d", "scaled_dot_product_attention", "multi_head_attention_forward"}
_PRODUCTS = _AUTOCAST - {"layer_norm"} | {"einsum", "rmatmul"}


def device_type(device: Any) -> str:
    if isinstance(device, torch.Tensor):
        return "mps" if placement.on_gpu(device) else device.device.type
    # A bare number means the machine's own GPU.
    return "mps" if isinstance(device, int) else str(device).partition(":")[0]


def names_gpu(kind: str, call: str) -> bool:
    if kind == "cuda":
        trace_log.once("cuda", trace_log.here(), call=call, effect="places")
    return kind in ("cuda", "mps")


def _retype(args: tuple, kwargs: dict) -> tuple[str | None, tuple, dict]:
    """For x.type(torch.cuda.FloatTensor) and its like, which name a device too."""
    wanted = args[1] if len(args) > 1 else kwargs.get("dtype")
    if wanted is None or isinstance(wanted, torch.dtype):
        return None, args, kwargs
    parts = (wanted if isinstance(wanted, str) else f"{wanted.__module__}.{wanted.__name__}").split(".")
    if parts[1] not in ("cuda", "mps"):
        return "cpu", args, kwargs
    if parts[1] == "mps":
        habits.report("type_string")
    return parts[1], (args[0], f"torch.{parts[-1]}"), {}


def _take_device(name: str, args: tuple, kwargs: dict) -> tuple[str | None, tuple, dict]:
    """The type of device that a call names, if any, and the arguments for the same call on the CPU."""
    if name == "type":
        return _retype(args, kwargs)
    if name in _METHOD_DEVICES:
        return _METHOD_DEVICES[name], args[:1], {}
    if name in ("to", "type_as") and len(args) > 1 and isinstance(args[1], torch.Tensor):
        return device_type(args[1]), args, kwargs
    if name == "to" and len(args) > 1 and isinstance(args[1], (str, int, torch.device)):
        kind = device_type(args[1])
        return kind, (args[0], "cpu", *args[2:]) if kind in ("cuda", "mps") else args, kwargs
    if kwargs.get("device") is not None:
        kind = device_type(kwargs["device"])
        return kind, args, {**kwargs, "device": "cpu"} if kind in ("cuda", "mps") else kwargs
    return None, args, kwargs


def _is_non_blocking(args: tuple, kwargs: dict) -> bool:
    return bool(kwargs.get("non_blocking", next((arg for arg in args if isinstance(arg, bool)), False)))


def _send_gradient_back(moved: torch.Tensor, to_gpu: bool) -> None:
    def move(gradients: tuple, _received: tuple) -> tuple:
        with placement.requested(to_gpu), torch._C.DisableTorchFunction():
            return tuple(gradient if gradient is None else gradient.clone() for gradient in gradients)

    if moved.grad_fn is not None:
        moved.grad_fn.register_hook(move)


def _place(func: Callable, name: str, kind: str, args: tuple, kwargs: dict, non_blocking: bool) -> Any:
    to_gpu = names_gpu(kind, ".cuda()" if name == "cuda" else 'device="cuda"')
    is_copy = name in ("to", "type", "type_as", *_METHOD_DEVICES, *_CONVERSIONS)
    source = args[0] if is_copy and args and isinstance(args[0], torch.Tensor) else None
    if torch.nn.parameter.is_lazy(source):
        source = None  # it has no values to copy yet, and is marked where it is
    crosses = source is not None and placement.on_gpu(source) != to_gpu
    if kind == "mps" or (kind == "cpu" and not crosses and name != "cpu"):
        trace_log.once(kind, trace_log.here())
    with placement.requested(to_gpu):
        result = (torch.Tensor.cpu if name == "cuda" else func)(*args, **kwargs)
        if crosses and placement.memory_key(result) == placement.memory_key(source):
            result = result.clone()
    if to_gpu:
        placement.mark_new(placement.tensors_in(result), [] if source is None else [source])
    if crosses:
        copies.copied(source if to_gpu else result, to_gpu, non_blocking)
        _send_gradient_back(result, not to_gpu)
    return result


def _write_into(func: Callable, args: tuple, kwargs: dict, source: torch.Tensor) -> Any:
    to_gpu = placement.on_gpu(args[0])
    with placement.requested(to_gpu):
        result = func(*args, **kwargs)
    copies.copied(source if to_gpu else args[0], to_gpu, _is_non_blocking(args, kwargs))
    return result


def _autocast_is_on() -> bool:
    try:
        return torch.is_autocast_enabled("mps")
    except (TypeError, RuntimeError):  # releases with no autocast for MPS
        return False


def _follow_inputs(func: Callable, name: str, args: tuple, kwargs: dict, inputs: list[torch.Tensor]) -> Any:
    source = args[-1] if name == "__setitem__" else args[1] if name == "copy_" and len(args) > 1 else None
    if isinstance(source, torch.Tensor) and placement.on_gpu(source) != placement.on_gpu(args[0]):
        return _write_into(func, args, kwargs, source)
    on_gpu = any(map(placement.on_gpu, inputs))
    if name in _READS and inputs:
        copies.wait() if on_gpu else copies.touched(inputs[0], writes=False)
    is_conversion = name in _CONVERSIONS and bool(args) and isinstance(args[0], torch.Tensor)
    if not on_gpu or (func in _device_constructors() and not is_conversion):
        return func(*args, **kwargs)
    mixing.examine(name, inputs, kwargs)
    if name == "get_device":
        return 0
    habits.examine(func, name, args, kwargs)
    if name.strip("_") in _PRODUCTS and _autocast_is_on():
        guards.notice_half_precision()
    if name in _AUTOCAST and _autocast_is_on():
        # Autocast for MPS leaves CPU tensors alone, so the types that it would have matched may differ.
        args = tuple(arg.float() if isinstance(arg, torch.Tensor) and arg.is_floating_point() else arg for arg in args)
    with placement.calling(name):
        result = func(*args, **kwargs)
    if name in _PACKING:
        with placement.requested(False):
            result = (result[0], result[1].clone())
    if name == "type" and isinstance(result, str):
        return result.replace("torch.", "torch.mps.")
    if name != "grad":
        placement.mark_new(placement.tensors_in(result[0] if name in _PACKING else result), inputs)
    return result


def _is_double_on_gpu(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor.dtype in (torch.float64, torch.complex128) and placement.on_gpu(tensor)


def handle(func: Callable, args: tuple, kwargs: dict) -> Any:
    name = getattr(func, "__name__", "")
    if name == "__get__":
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")
        if attribute in _ATTRIBUTES_ON_GPU and placement.on_gpu(args[0]):
            return _ATTRIBUTES_ON_GPU[attribute]
    if name == "__get__" or name in _NAMES_ONLY:
        return func(*args, **kwargs)
    if name == "pin_memory":
        return args[0].clone()
    kwargs = {key: value for key, value in kwargs.items() if key != "pin_memory"}
    inputs = placement.tensors_in((args, kwargs))
    kind, cpu_args, cpu_kwargs = _take_device(name, args, kwargs)
    if kind is None:
        result = _follow_inputs(func, name, args, kwargs, inputs)
    else:
        result = _place(func, name, kind, cpu_args, cpu_kwargs, _is_non_blocking(args, kwargs))
    outputs = placement.tensors_in(result)
    # Only where it first appears: everything computed from it is float64 too.
    if any(map(_is_double_on_gpu, outputs)) and not any(map(_is_double_on_gpu, inputs)):
        trace_log.once("float64", trace_log.here(), call=name)
    operators.remember_lines(outputs or inputs[:1])
    return result


class Calls(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return handle(func, args, kwargs or {})
