"""Sees each operator that reaches a kernel, in the backward pass too, and reports it with its arguments."""

import math
import os
import time
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchpulse._check import copies, generators, placement, shapes, shortcut, trace_log

_LINE = "torchpulse.line"
_MOST_VARIANTS = 64
# They give the host a value or a size, so it waits for the GPU.
_WAITS = {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal", "aten::masked_select", "aten::_unique2"}

# The arguments seen for each operator, line and side.
variants: dict[tuple[object, ...], set[str]] = {}
total = SimpleNamespace(count=0)  # on either device
# Called with the processor time that the operator took, in seconds.
after_each_on_gpu: list[Callable[[float], None]] = []


def remember_lines(outputs: list[torch.Tensor]) -> None:
    """Labels the new nodes of the autograd graph, so that their backward operators get the forward line."""
    with torch._C.DisableTorchFunction():
        nodes = [_node_of(tensor) for tensor in outputs]
    place = None
    while nodes:
        node = nodes.pop()
        if node is not None and _LINE not in node.metadata:
            node.metadata[_LINE] = place = place or trace_log.here()
            nodes += [following for following, _ in node.next_functions]


def _node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view whose base changed under no_grad
        return None


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        shape = [] if value.is_nested else list(value.size())
        described = {"dtype": str(value.dtype)[6:], "shape": shape, "layout": str(value.layout)[6:]}
        return described if placement.on_gpu(value) else {**described, "on_cpu": True}
    if isinstance(value, (list, tuple)):
        return [_describe(item) for item in value[:8]]
    is_plain = isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else None


def _has_kernel(op: Any, *keys: str) -> bool:
    try:
        return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)
    except RuntimeError:  # not an operator of the dispatcher
        return False


@cache
def _is_made_of_others(op: Any) -> bool:
    return _has_kernel(op, "CompositeImplicitAutograd") and not _has_kernel(op, "CPU")


@cache
def _report_watermarks() -> None:
    """The allocator reads them for the first tensor on the GPU."""
    ratios = {name: os.environ.get(f"PYTORCH_MPS_{name.upper()}_WATERMARK_RATIO") for name in ("high", "low")}
    trace_log.write("watermarks", trace_log.here(), **ratios)


def _report(op: Any, arguments: dict[str, Any], result: Any, on_gpu: bool) -> None:
    node = torch._C._current_autograd_node()
    place = (node is not None and node.metadata.get(_LINE)) or trace_log.here()
    output = next(iter(placement.tensors_in(result)), None)
    if output is not None:
        shapes.made(output, place)
    key = (op, place, on_gpu)
    if key in variants and (not on_gpu or len(variants[key]) >= _MOST_VARIANTS):
        return
    described = {name: _describe(value) for name, value in arguments.items()}
    described["result"] = _describe(output)
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        described["must_be_deterministic"] = True
    seen = variants.setdefault(key, set())
    if (variant := repr(described)) not in seen:
        seen.add(variant)
        portable = _has_kernel(op, "MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
        context = {"call": placement.request.call, "on_gpu": on_gpu, "backward": node is not None}
        trace_log.write("op", place, op=op.name(), portable=portable, arguments=described, **context)


def _run(op: Any, args: tuple, kwargs: dict) -> Any:
    schema = op._schema.arguments
    arguments = {**{slot.name: value for slot, value in zip(schema, args, strict=False)}, **kwargs}
    inputs = placement.tensors_in(arguments)
    on_gpu = any(map(placement.on_gpu, inputs)) if placement.request.on_gpu is None else placement.request.on_gpu
    written = []
    for slot in schema:
        writes = slot.alias_info is not None and slot.alias_info.is_write
        if writes or slot.alias_info is None:
            for tensor in placement.tensors_in(arguments.get(slot.name)):
                copies.touched(tensor, writes)
                written += [tensor] * writes
    generators.examine(arguments.get("generator"), on_gpu)
    start = time.thread_time()
    result = shortcut.run(op, args, kwargs) if on_gpu else op(*args, **kwargs)
    seconds = time.thread_time() - start
    total.count += 1
    if on_gpu:
        _report_watermarks()
        placement.mark_new(placement.tensors_in(result), inputs)
        # PyTorch's own code fills tensors that it made beside the real, CPU, device of its inputs.
        for tensor in written:
            placement.mark(tensor)
        if op.name() in _WAITS:
            copies.wait()
    _report(op, arguments, result, on_gpu)
    for callback in after_each_on_gpu if on_gpu else ():
        callback(seconds)
    return result


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled, and hiding this mode from the compiler would cost seconds of imports."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        with torch._C.DisableTorchFunction():
            if not isinstance(op, torch._ops.OpOverload):
                return op(*args, **kwargs or {})
            # Under inference_mode these arrive whole.
            if _is_made_of_others(op) and not any(tensor.is_nested for tensor in placement.tensors_in(args)):
                with self:
                    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs or {})
            return _run(op, args, kwargs or {})
