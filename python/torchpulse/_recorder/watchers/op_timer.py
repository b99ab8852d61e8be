"""Times each operator between two waits for the device, and charges it to the layer that called it.

MPS has no profiler that gives times to Python, so this is done alike on every device. Only `run --ops` imports it.
"""

from __future__ import annotations

import bisect
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchpulse._guest import guard
from torchpulse._recorder.watchers.flops import count_flops

Layer = tuple[str, str]  # name and class
_OUTSIDE: Layer = ("outside the model: loss, optimizer, data", "")


def wait_for(device: Any) -> None:
    with guard.muted():
        if device.type == "mps":
            torch.mps.synchronize()
        elif device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream(device).synchronize()


def best_ns(work: Callable[[], object], device: Any, repeats: int) -> int:
    """The least time for the work and a wait for it, since a busy host can only add to that."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter_ns()
        work()
        wait_for(device)
        times.append(time.perf_counter_ns() - start)
    return min(times)


def _round_trip_ns(device: Any) -> int:
    """What launching next to nothing and waiting for it takes. An ordinary step overlaps that with other work."""
    one = torch.ones(1, dtype=torch.float32, device=device)
    return best_ns(partial(torch.ops.aten.neg.default, one), device, 21)


def _first_tensor(values: Sequence[Any]) -> Any:
    for value in values:
        if isinstance(value, (list, tuple)) and value:
            value = value[0]
        if isinstance(value, torch.Tensor):
            return value
    return None


class Layers:
    """Knows which layer is at work, in the forward pass and in the backward pass."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._stack: list[Layer] = []
        # Autograd numbers its nodes as it makes them: from each of these numbers on, they were this layer's.
        self._numbers: list[int] = []
        self._owners: list[Layer] = []

    def enter(self, module: Any) -> None:
        kind = type(module).__name__
        if id(module) not in self._names:
            for name, child in module.named_modules():
                self._names.setdefault(id(child), name or kind)
        self._stack.append((self._names[id(module)], kind))
        self._mark()

    def leave(self) -> None:
        del self._stack[-1:]
        self._mark()

    def current(self) -> Layer:
        if self._stack:
            return self._stack[-1]
        node = torch._C._current_autograd_node()
        if not hasattr(node, "_sequence_nr") or type(node).__name__ == "AccumulateGrad":
            return _OUTSIDE
        index = bisect.bisect_right(self._numbers, node._sequence_nr())
        return self._owners[index - 1] if index else _OUTSIDE

    def _mark(self) -> None:
        number = torch._C._autograd._get_sequence_nr()
        # A layer that is recomputed in the backward pass may run on another thread, which counts by itself.
        if not self._numbers or number >= self._numbers[-1]:
            self._numbers.append(number)
            self._owners.append(self._stack[-1] if self._stack else _OUTSIDE)


class OpTimer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, guarded: Callable[..., None]) -> None:
        super().__init__()
        self._guarded = guarded
        self.timing = True
        self.layers = Layers()
        self.by_operator: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.by_layer: defaultdict[Layer, Counter[str]] = defaultdict(Counter)
        self.flops_by_place: Counter[tuple[Any, Any]] = Counter()  # device and dtype
        self.device = torch.device("cpu")
        self._round_trip_ns = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if not self.timing or getattr(func, "is_view", True) or func.namespace in ("profiler", "prim"):
            return func(*args, **(kwargs or {}))
        start = time.perf_counter_ns()
        out = func(*args, **(kwargs or {}))
        self._guarded(self._charge, func.overloadpacket.__name__, args, out, start)
        return out

    def _charge(self, operator: str, args: Sequence[Any], out: Any, start: int) -> None:
        tensor = _first_tensor((out, *args))
        if tensor is None:
            return
        on_gpu = tensor.device.type in ("cuda", "mps")
        if on_gpu and tensor.device != self.device:
            # The work that was queued before the window opened is not this operator's.
            self.device = tensor.device
            self._round_trip_ns = _round_trip_ns(self.device)
            start = time.perf_counter_ns()
        if on_gpu:
            wait_for(self.device)
        time_ns = max(0, time.perf_counter_ns() - start - on_gpu * self._round_trip_ns)
        cost = {"time_ns": time_ns, "calls": 1, "flops": count_flops(operator, args, out)}
        self.by_operator[operator].update(cost)
        self.by_layer[self.layers.current()].update(cost)
        if cost["flops"]:
            self.flops_by_place[tensor.device, tensor.dtype] += cost["flops"]
