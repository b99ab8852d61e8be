"""The arithmetic of the operators that do nearly all of a model's: a multiply and an add count as two.

PyTorch's own counter knows neither the operators of MPS nor those that inference mode leaves whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

_Formula = Callable[[Sequence[Any], Any], int]


def _product(left: int) -> _Formula:
    return lambda args, out: 2 * out.numel() * args[left].shape[-1]


def _both_gradients(args: Sequence[Any], out: Any, output: int, left: int) -> int:
    wanted = sum(gradient is not None for gradient in out[:2])
    return wanted * 2 * args[output].numel() * args[left].shape[-1]


def _filtering(image: Any, weight: Any, output: Any, transposed: bool) -> int:
    return 2 * (image if transposed else output).numel() * (weight.numel() // weight.shape[0])


def _convolution_backward(args: Sequence[Any], out: Any) -> int:
    return sum(args[10][:2]) * _filtering(args[1], args[2], args[0], args[7])


def _attention(query: Any, key: Any, value: Any, backward: bool) -> int:
    scores = query.numel() // query.shape[-1] * key.shape[-2]
    # The backward pass computes the scores again.
    return 2 * scores * ((3 * key.shape[-1] + 2 * value.shape[-1]) if backward else key.shape[-1] + value.shape[-1])


_FORMULAS: dict[str, _Formula] = {
    **dict.fromkeys(("mm", "bmm", "matmul", "linear", "_mps_linear", "_scaled_mm"), _product(0)),
    **dict.fromkeys(("addmm", "baddbmm", "_addmm_activation"), _product(1)),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), lambda args, out: _filtering(args[0], args[1], out, False)),
    **dict.fromkeys(("convolution", "_convolution"), lambda args, out: _filtering(args[0], args[1], out, args[6])),
    "convolution_backward": _convolution_backward,
    "linear_backward": lambda args, out: _both_gradients(args, out, output=1, left=0),
    "matmul_backward": lambda args, out: _both_gradients(args, out, output=0, left=1),
}


def count_flops(operator: str, args: Sequence[Any], out: Any) -> int:
    """0 for any other operator, and for arguments that the formula does not fit, such as nested tensors."""
    try:
        if "scaled_dot_product" in operator:
            backward = operator.endswith("_backward")
            return _attention(*args[backward : backward + 3], backward)  # type: ignore[call-arg]
        return _FORMULAS[operator](args, out) if operator in _FORMULAS else 0
    except (AttributeError, IndexError, RuntimeError, TypeError, ZeroDivisionError):
        return 0
