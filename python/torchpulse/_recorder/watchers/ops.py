"""`run --ops`: times the layers and operators of a few early steps, and then leaves the run alone."""

from __future__ import annotations

import os
import sys
from functools import partial
from types import ModuleType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import guard, notes, steps
from torchpulse._recorder.watchers.watcher import Watcher

_WARM_UP_STEPS = 5
_MOST_ROWS = 2000
_PEAK_SIZES = (256, 512, 1024, 2048, 4096)
_LONG_PRODUCT_NS = 10_000_000  # the next size would take eight times as long


class OpsWindow(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._done = False
        self._timer: Any = None
        self._hooks: list[Any] = []
        self._began_in_inference = False

    def attach(self) -> None:
        _probe.delay_looks(_WARM_UP_STEPS)
        steps.on_step(self._on_step)
        # A data worker that is forked in the window must not go on timing.
        os.register_at_fork(after_in_child=self._leave_child_alone)

    def restart(self) -> None:
        # The window must cover whole steps, and what it has covered so far no longer counts as steps.
        self._done = False

    def begin_look(self) -> None:
        if not self._done and self._timer is None:
            self._open()

    def end_look(self, steps: int) -> None:
        if not self._hooks:
            return
        if steps > 0:
            self._close(steps)
        else:
            self._stop_timing()

    def finish(self) -> None:
        self.end_look(_probe.steps_in_look())
        if not self._done:
            self._give_up(f"the window opens after {_WARM_UP_STEPS} steps, and the run was over by then")

    def detach(self) -> None:
        self._done = True
        self._stop_timing()

    def _stop_timing(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if self._timer is not None:
            self._timer.timing = False
            self._pop_timer()

    def _leave_child_alone(self) -> None:
        if self._timer is not None:
            self.switch_off()

    def _on_step(self) -> None:
        if self._timer is not None and not self._hooks:
            self._pop_timer()

    def _obstacle(self) -> str | None:
        dynamo = sys.modules.get("torch._dynamo.utils")
        if dynamo and dynamo.counters["stats"]["unique_graphs"]:
            return "torch.compile has fused the layers, and timing them would undo that; run with TORCHDYNAMO_DISABLE=1"
        if self.torch._C._len_torch_dispatch_stack():
            return "the script has a TorchDispatchMode of its own"
        return None

    def _give_up(self, problem: str) -> None:
        self.detach()
        notes.OpsEnd(problem=problem).send()

    def _open(self) -> None:
        if problem := self._obstacle():
            self._give_up(problem)
            return
        notes.OpsStart().send()
        from torchpulse._recorder.watchers.op_timer import OpTimer

        self._timer = OpTimer(self.guarded)
        self._began_in_inference = self.torch.is_inference_mode_enabled()
        self._timer.__enter__()
        modules = self.torch.nn.modules.module
        self._hooks = [
            modules.register_module_forward_pre_hook(lambda module, _: self.guarded(self._enter_layer, module)),
            modules.register_module_forward_hook(lambda *_: self.guarded(self._leave_layer), always_call=True),
        ]

    def _enter_layer(self, module: Any) -> None:
        # Leaving inference mode forgets a dispatch mode that began inside it.
        if self._began_in_inference and self.torch.is_inference_mode_enabled() and self._timer_is_alone():
            self._timer.__exit__(None, None, None)
            self._timer.__enter__()
        self._timer.layers.enter(module)

    def _leave_layer(self) -> None:
        self._timer.layers.leave()

    def _timer_is_alone(self) -> bool:
        native = self.torch._C
        return native._len_torch_dispatch_stack() == 1 and native._get_dispatch_stack_at(0) is self._timer

    def _pop_timer(self) -> None:
        # Leaving inference mode also restores what was there before it, so a mode from outside must end outside.
        if self._timer_is_alone() and (self._began_in_inference or not self.torch.is_inference_mode_enabled()):
            self._timer.__exit__(None, None, None)
            self._timer = None

    def _close(self, step_count: int) -> None:
        timer = self._timer
        self.detach()
        for name, cost in timer.by_operator.items():
            notes.OpsOperator(name=name, **cost).send()
        layers = sorted(timer.by_layer.items(), key=lambda row: -row[1]["time_ns"])
        for (name, kind), cost in layers[:_MOST_ROWS]:
            notes.OpsLayer(name=name, class_=kind, **cost).send()
        end = notes.OpsEnd(steps=step_count, flops=sum(timer.flops_by_place.values()))
        with guard.muted():
            self._calibrate(timer, end)
        end.send()

    def _calibrate(self, timer: Any, end: notes.OpsEnd) -> None:
        """What timing costs an operator with no work, and what the device can do at best. It draws no random number."""
        from torchpulse._recorder.watchers.op_timer import best_ns

        torch = self.torch
        (device, dtype), _ = max(
            timer.flops_by_place.items(), key=lambda row: row[1], default=((timer.device, None), 0)
        )
        one = torch.ones(1, device=device)
        end.overhead_ns = best_ns(one.neg, device, 20)
        if dtype is None or not dtype.is_floating_point:
            return
        best = 0.0
        for size in _PEAK_SIZES:
            try:
                matrix = torch.full((size, size), 1 / size, device=device, dtype=dtype)
                result = torch.empty_like(matrix)
                # With `out`, the script's autocast leaves the product alone.
                time_ns = best_ns(partial(torch.mm, matrix, matrix, out=result), device, 3)
            except RuntimeError:
                break  # no room for it
            best = max(best, 2e9 * size**3 / time_ns)
            if time_ns > _LONG_PRODUCT_NS:
                break
        end.peak_flops_per_s = best or None
        end.dtype = str(dtype).removeprefix("torch.")
