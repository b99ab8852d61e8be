"""Times the waits of DDP and FSDP for the other ranks. Nothing here runs in a process that uses neither."""

from __future__ import annotations

import functools
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from torchpulse import _probe
from torchpulse._guest import active, patch
from torchpulse._guest.guard import guarded

# Built into torch._C._distributed_c10d. Releases differ in which of them exist, and in which of them block.
BUILT_IN = [
    "Work.wait",
    "_broadcast_coalesced",
    *(
        f"ProcessGroup.{method}"
        for method in (
            "allreduce allgather _allgather_base all_gather_single reduce_scatter _reduce_scatter_base "
            "reduce_scatter_single broadcast alltoall_base all_to_all_single barrier monitored_barrier"
        ).split()
    ),
]

# Where FSDP has the computation wait for parameters or gradients, as (module, path).
SHARDED_WAITS = [
    ("torch.distributed.fsdp._runtime_utils", "_pre_forward_unshard"),
    ("torch.distributed.fsdp._runtime_utils", "_pre_backward_hook"),
    ("torch.distributed.fsdp._runtime_utils", "_post_backward_final_callback"),
    ("torch.distributed.fsdp._fully_shard._fsdp_param_group", "FSDPParamGroup.wait_for_unshard"),
    ("torch.distributed.fsdp._fully_shard._fsdp_state", "FSDPState._root_post_backward_final_callback"),
]

_MAX_OUTPUTS = 8
_MAX_PENDING = 4096


class StallClock:
    """NCCL holds up the GPU's stream and not the host. Two events measure that, and are read once they have passed."""

    def __init__(self, torch: Any, gpu: Callable[[], Any]) -> None:
        self._cuda, self._gpu = torch.cuda, gpu
        self._spare: list[Any] = []
        self._pending: deque[tuple[Any, Any, int]] = deque()

    def start(self) -> tuple[Any, Any, int] | None:
        device = self._gpu()
        if device is None or self._cuda.is_current_stream_capturing():
            return None
        self._report_passed()
        if len(self._pending) == _MAX_PENDING:
            return None
        stream = self._cuda.current_stream(device)
        return stream, self._record(stream), time.monotonic_ns()

    def stop(self, started: tuple[Any, Any, int]) -> None:
        stream, first, start_ns = started
        self._pending.append((first, self._record(stream), time.monotonic_ns() - start_ns))

    def _record(self, stream: Any) -> Any:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(stream)
        return event

    def _report_passed(self) -> None:
        stall_ns = 0
        while self._pending and self._pending[0][1].query():
            first, last, host_ns = self._pending.popleft()
            # The host's own time between the two is communication already.
            stall_ns += max(int(first.elapsed_time(last) * 1e6) - host_ns, 0)
            self._spare += (first, last)
        if stall_ns > 0:
            _probe.gpu_stall(stall_ns)


class Waits:
    """`gpu()` is the CUDA device that trains, or None."""

    def __init__(self, torch: Any, gpu: Callable[[], Any]) -> None:
        self._queue_callback = torch.autograd.Variable._execution_engine.queue_callback
        clock = StallClock(torch, gpu)
        self._start_clock = guarded(clock.start, "communication on the GPU")
        self._stop_clock = guarded(clock.stop, "communication on the GPU")

    def hook_ddp(self, module: Any) -> None:
        watch = guarded(functools.partial(self._watch_outputs, module._find_tensors), "DDP")
        for method in (self._in_backward, self._after_gradients):
            patch.never_compiled(method)
        patch.while_recording.around(
            module.DistributedDataParallel, "_post_forward", lambda args, kwargs: _probe.call(watch, args)
        )

    def hook_sharded(self, module: Any, path: str) -> None:
        patch.while_recording.around_if_present(module, path, self._begin, self._end)

    @patch.never_compiled
    def _begin(self, args: Any = None, kwargs: Any = None) -> tuple[int, Any]:
        token = _probe.enter_collective()
        return token, _probe.call(self._start_clock) if token >= 0 else None

    @patch.never_compiled
    def _end(self, begun: tuple[int, Any]) -> None:
        token, started = begun
        if started is not None:
            _probe.call(self._stop_clock, started)
        _probe.leave(token)

    # DDP waits in C++, in a callback that it queues with the autograd engine when its last gradient is ready. One that
    # is queued as backward enters the model runs just before that one, and what it queues in turn runs just after.

    def _watch_outputs(self, find_tensors: Callable[[Any], Any], args: tuple[Any, ...]) -> None:
        ddp, *output = args
        compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
        if not ddp.require_backward_grad_sync or getattr(compiled_autograd, "compiled_autograd_enabled", False):
            return
        nodes = [tensor.grad_fn for tensor in find_tensors(output) if tensor.grad_fn is not None]
        for node in nodes[:_MAX_OUTPUTS]:
            node.register_prehook(self._in_backward)

    def _in_backward(self, gradients: Any) -> None:
        if not active.is_compiling():
            self._queue_callback(self._after_gradients)

    def _after_gradients(self) -> None:
        self._queue_callback(functools.partial(self._end, self._begin()))
