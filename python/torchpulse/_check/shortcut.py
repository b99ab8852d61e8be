"""A model sized for a GPU takes minutes a step on a CPU, and a check needs only its operators and shapes. So a very
large layer is computed for the first sample alone, and that result stands for every sample."""

from typing import Any

import torch

from torchpulse._check import placement, trace_log

_LARGE = 5e8  # multiplications
# Other products may feed mathematics that needs the true values, as a factorisation does.
_LAYERS = {"linear", "conv1d", "conv2d", "conv3d", "scaled_dot_product_attention", "multi_head_attention_forward"}
_LAYERS |= {"conv_transpose2d", "backward"}
# For each operator: the arguments, and the results, whose first dimension runs over samples.
_PER_SAMPLE = {
    "aten::mm": ((0,), 1),
    "aten::addmm": ((1,), 1),
    "aten::bmm": ((0, 1), 1),
    "aten::convolution": ((0,), 1),
    "aten::convolution_backward": ((0, 1), 1),
    "aten::_scaled_dot_product_flash_attention_for_cpu": ((0, 1, 2), 2),
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward": ((0, 1, 2, 3, 4, 5), 3),
}


def _multiplications(name: str, args: tuple, first: int) -> int:
    if "convolution" not in name:
        return args[first].numel() * args[first + 1].shape[-2 if "attention" in name else -1]
    weight = args[2 if name.endswith("backward") else 1]
    return args[0].numel() // max(args[0].shape[1], 1) * weight.numel()


def _repeat(sample: torch.Tensor | None, count: int) -> torch.Tensor | None:
    if sample is None:
        return None
    return sample.new_empty_strided((count, *sample.shape[1:]), (sample.numel(), *sample.stride()[1:])).copy_(sample)


def run(op: Any, args: tuple, kwargs: dict) -> Any:
    name = op.name()
    sliced, repeated = _PER_SAMPLE.get(name, ((), 0))
    if not (sliced and placement.request.call in _LAYERS) or _multiplications(name, args, sliced[0]) < _LARGE:
        return op(*args, **kwargs)
    if (name == "aten::addmm" and args[0].dim() > 1) or any(args[index].layout != torch.strided for index in sliced):
        return op(*args, **kwargs)
    trace_log.once("shortcut")
    count = len(args[sliced[0]])
    if (mask := kwargs.get("attn_mask")) is not None and mask.dim() == 4:
        kwargs = {**kwargs, "attn_mask": mask[:1]}
    result = op(*(arg[:1] if index in sliced else arg for index, arg in enumerate(args)), **kwargs)
    if isinstance(result, torch.Tensor):
        return _repeat(result, count)
    return (*(_repeat(sample, count) for sample in result[:repeated]), *result[repeated:])
