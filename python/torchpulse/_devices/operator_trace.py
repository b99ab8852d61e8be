"""Has the probe follow the operators of a close look (src/probe/operator_trace.h)."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from torchpulse import _probe
from torchpulse._guest import notes

_NEWEST_CHECKED = (2, 16)
# The one structure that the probe hands to PyTorch, as its header declares it.
_CALLBACK = (
    "StartCallback start_; EndCallback end_; double sampling_prob_ = 1.0; "
    "std::array<bool, static_cast<size_t>(RecordScope::NUM_SCOPES)> scopes_ = {}; "
    "bool needs_inputs_ = false; bool needs_outputs_ = false; bool needs_ids_ = false; };"
)
_SCOPES = r"RecordScope : uint8_t \{ FUNCTION = 0, BACKWARD_FUNCTION, (\w+, ){8}NUM_SCOPES"


class Seen(NamedTuple):
    """Of the tensors that a look has followed, in bytes."""

    at_peak: tuple[int, int, int, int, int]  # weights, gradients, optimizer state, activations, others
    growing: int
    batch_peak: int
    batch_growing: int
    at_end: int
    holders: list[tuple[int, str, int]]  # a line, a layer, and what was made there
    line_of_new_shapes: int  # -1 if there are none


def has_known_callback(header: str) -> bool:
    code = " ".join(re.sub(r"//.*|/\*[\s\S]*?\*/", "", header).split())
    return f"private: {_CALLBACK}" in code and re.search(_SCOPES, code) is not None


def _is_known_release(torch: Any) -> bool:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) <= _NEWEST_CHECKED:
        return True
    try:
        with open(os.path.join(os.path.dirname(torch.__file__), "include/ATen/record_function.h")) as file:
            return has_known_callback(file.read())
    except OSError:
        return False


def _learn(torch: Any) -> bool:
    left = torch.ones(3, 5, 7, dtype=torch.float32, device="cpu")
    right = torch.ones(3, 7, 1, dtype=torch.float32, device="cpu")
    meta = torch.empty(1, device="meta")
    storage = left.untyped_storage()
    weak = (storage._weak_ref, torch.UntypedStorage._free_weak_ref)
    if not _probe.learn_tensors(left, left._cdata, storage._cdata, left.data_ptr(), meta._cdata, *weak):
        return False
    products = []

    def multiply() -> int:
        products.append(torch.bmm(left, right))
        return int(products[-1]._cdata)

    return _is_known_release(torch) and _probe.learn_operators(
        str(sys.modules["torch._C"].__file__), left._cdata, right._cdata, multiply
    )


class OperatorTrace:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._is_learned = False

    def begin(self, device: Any, tensors_by_part: list[list[Any]]) -> None:
        """The tensors are the weights, the gradients and the optimizers' state. `device` is None for the CPU."""
        torch, native = self._torch, self._torch._C
        # A transform or a profiler of the script's would see the operators that the probe learns from.
        is_watched = native._functorch.peek_interpreter_stack() is not None
        if not self._is_learned and not is_watched and not torch.autograd._profiler_enabled():
            self._is_learned = True
            with native._DisableTorchDispatch():
                is_known = _learn(torch)
            if not is_known:
                notes.HookFailed(hook="operators", error="this PyTorch is laid out in an unknown way").send()
        addresses = [[tensor._cdata for tensor in tensors] for tensors in tensors_by_part]
        _probe.begin_trace(device.type if device else "cpu", (device and device.index) or 0, addresses)

    def end(self) -> Seen | None:
        seen = _probe.end_trace()
        return Seen(*seen) if seen else None
