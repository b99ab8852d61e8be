"""Names the calls that MPS treats differently above the level of kernels. src/check knows in which releases."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._check import placement, trace_log


def report(habit: str) -> None:
    trace_log.once("habit", trace_log.here(), habit=habit)


def _need_no_gradient(values: list) -> bool:
    tensors = placement.tensors_in(values)
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return not is_recorded and not any(tensor.is_nested for tensor in tensors)


def _attention_drops_out(args: tuple, kwargs: dict) -> bool:
    given = {**dict(zip(("query", "key", "value", "attn_mask", "dropout_p"), args, strict=False)), **kwargs}
    return given.get("dropout_p", 0) > 0 and _need_no_gradient([given.get(name) for name in ("query", "key", "value")])


def _layer_drops_out(func: Callable, args: tuple, kwargs: dict) -> bool:
    call = inspect.signature(func).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    # With need_weights it computes the attention by itself.
    if not given["training"] or given["need_weights"] or given["dropout_p"] == 0:
        return False
    return _need_no_gradient([value for name, value in given.items() if "out_proj" not in name and "mask" not in name])


def _has_projections(state: Any) -> bool:
    """The second argument of a packed sequence's call is no state, and that call takes another path."""
    return isinstance(state, (list, tuple)) and state[0].size(-1) != state[1].size(-1)


def examine(func: Callable, name: str, args: tuple, kwargs: dict) -> None:
    """For a call with at least one input on the GPU."""
    if name == "scaled_dot_product_attention" and _attention_drops_out(args, kwargs):
        report("attention_dropout")
    elif name == "multi_head_attention_forward" and _layer_drops_out(func, args, kwargs):
        report("attention_dropout")
    elif name == "lstm" and len(args) > 1 and _has_projections(args[1]):
        report("lstm_projections")
    elif name == "share_memory_":
        report("share_memory")
