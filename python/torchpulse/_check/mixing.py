"""Finds the calls that work while everything is on the CPU, and raise once a part is on the GPU."""

import sys
from types import FrameType

import torch

from torchpulse._check import placement, trace_log
from torchpulse._guest.user_code import is_user_file

# Many other calls take lengths, indices or sizes from the CPU.
_ONE_DEVICE = set(
    """
    add sub rsub mul div truediv iadd isub imul idiv itruediv eq ne lt le gt ge and or where maximum minimum masked_fill
    matmul mm bmm mv dot addmm einsum linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    embedding batch_norm layer_norm group_norm scaled_dot_product_attention multi_head_attention_forward
    cat concat stack gather cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss kl_div
    binary_cross_entropy binary_cross_entropy_with_logits huber_loss cosine_similarity cdist outer baddbmm
    rdiv rtruediv rmatmul pow floordiv floor_divide remainder lerp addcmul addcdiv clamp max min xor iand ior
    logical_and logical_or isclose allclose equal isin hstack vstack index_select index_add scatter scatter_add
    masked_select embedding_bag rms_norm instance_norm grid_sample lstm_cell gru_cell
    """.split()
)
# Elsewhere a tensor with no dimensions may come from the CPU, as a number does.
_NO_NUMBERS = {"stack", "embedding", "cross_entropy", "nll_loss"}
_IN_PLACE = {"add_", "sub_", "mul_", "div_", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_PASSING_ON = ("torchpulse._check", "torch._tensor", "torch.functional", "torch.overrides", "torch.utils._device")


def _comes_from_the_model() -> bool:
    """Optimizers and hooks also get tensors that autograd made from nothing, which carry no mark."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PASSING_ON):
        frame = frame.f_back
    if frame is None or torch._C._current_autograd_node() is not None:
        return False
    is_layer = frame.f_globals.get("__name__", "").startswith(("torch.nn.modules", "torch.nn.functional"))
    return is_layer or is_user_file(frame.f_code.co_filename)


def _left_behind(call: str, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    name = call.strip("_")
    if name == "getitem":
        has_gpu_index = any(placement.on_gpu(index) and index.dim() > 0 for index in inputs[1:])
        inputs = inputs[:1] if has_gpu_index else []
    elif name in _RECURRENT:
        inputs = [tensor for tensor in inputs if tensor.is_floating_point()]
    elif name not in _ONE_DEVICE:
        return []
    on_cpu = [tensor for tensor in inputs if tensor.is_cpu and not placement.on_gpu(tensor) and tensor.numel() > 0]
    written = inputs[0] if call in _IN_PLACE else None
    return [tensor for tensor in on_cpu if tensor.dim() > 0 or name in _NO_NUMBERS or tensor is written]


def examine(name: str, inputs: list[torch.Tensor], kwargs: dict) -> None:
    """For a call with at least one input on the GPU."""
    if name in ("numpy", "__array__"):
        if not kwargs.get("force"):
            trace_log.once("mismatch", trace_log.here(), call="numpy")
    elif _left_behind(name, inputs) and _comes_from_the_model():
        trace_log.once("mismatch", trace_log.here(), call=name.strip("_"))
