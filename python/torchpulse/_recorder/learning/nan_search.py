"""`run --find-nan STEP`: names the operator, the layer and the line at which a harmful NaN or infinity arose.

Many such values are harmless, as masks are. So one is reported only when it reaches a loss, a weight, or the output of
a call without gradients. The search then ends, and the script goes on.
"""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._recorder import contents
from torchpulse._recorder.learning.observer import LAYERS, MODELS, NOTHING, Observer
from torchpulse._recorder.learning.reading import Reader, tensors_in
from torchpulse._recorder.learning.subjects import unwrapped, weights_of


class NanSearch(Observer):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._first_step = int(os.environ["TORCHPULSE_FIND_NAN"])
        self._reader = Reader(torch)
        self._trail: Any = None
        self._is_done = False
        self._began_in_inference = False
        self._names: dict[int, str] = {}
        self._optimizer: Any = None  # during its update

    def attach(self) -> None:
        super().attach()
        # A data worker must not go on checking.
        os.register_at_fork(after_in_child=self._leave_child_alone)
        if self._first_step == 0:
            self._begin()

    def _leave_child_alone(self) -> None:
        if self._trail is not None:
            self.switch_off()

    def detach(self) -> None:
        self._stop_checking()
        super().detach()

    def restart(self) -> None:
        if self._trail is not None or self._is_done:
            return
        if self._first_step > 1:
            _probe.observe(NOTHING, self._first_step - 1)
        else:
            self._begin()

    def _begin(self) -> None:
        from torchpulse._recorder.learning.nan_trail import NanTrail

        notes.NanSearch(on=True).send()
        self._trail = NanTrail(self.guarded)
        self._began_in_inference = self.torch.is_inference_mode_enabled()
        self._trail.__enter__()
        _probe.observe(LAYERS)

    def _is_on_top(self) -> bool:
        native = self.torch._C
        depth = native._len_torch_dispatch_stack()
        return depth > 0 and native._get_dispatch_stack_at(depth - 1) is self._trail

    def _stop_checking(self) -> None:
        self._is_done = True
        if self._trail is not None:
            self._trail.checking = False

    def on_step(self) -> None:
        if self._trail is None:
            if not self._is_done:
                self._begin()
        elif not self._is_done:
            self._trail.step += 1
        # Leaving inference mode restores the modes that were there before it, so one from outside must end outside.
        elif self._is_on_top() and (self._began_in_inference or not self.torch.is_inference_mode_enabled()):
            self._trail.__exit__(None, None, None)
            self._trail = None
            _probe.observe(NOTHING)

    def on_enter(self, model: Any, inputs: Any) -> None:
        if self._is_done:
            return
        # Leaving inference mode forgets a dispatch mode that began inside it.
        if self._began_in_inference and self.torch._C._len_torch_dispatch_stack() == 0:
            self._trail.__enter__()
        model = unwrapped(model)
        self._names = {id(layer): name for name, layer in contents.named_modules(model)}
        self._trail.layers[:] = [("", type(model).__name__)]

    def on_enter_layer(self, layer: Any, inputs: Any) -> None:
        self._trail.layers.append((self._names.get(id(layer), ""), type(layer).__name__))

    def on_leave_layer(self, layer: Any, output: Any) -> None:
        del self._trail.layers[-1:]

    def on_leave(self, model: Any, output: Any) -> None:
        self._trail.layers.clear()
        if not self.torch.is_grad_enabled():
            self._check([tensor for _, tensor in tensors_in(self.torch, output)], masks=True)

    def on_backward(self, loss: Any = None) -> None:
        self._check([loss], masks=False)

    def on_update(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        self._trail.updating = True

    def on_updated(self) -> None:
        optimizer, self._optimizer = self._optimizer, None
        self._trail.updating = False
        self._check(weights_of(optimizer), masks=True)

    def _check(self, tensors: list[Any], masks: bool) -> None:
        if self._is_done:
            return
        trail = self._trail
        trail.checking = False
        faulty = next((tensor for tensor in tensors if self._reader.fault(tensor, masks=masks)), None)
        origin = None if faulty is None else trail.origin_of(faulty)
        trail.checking = True
        if origin is None:
            return
        name, kind = origin.layer or (None, None)
        notes.NanOrigin(
            stage=origin.stage,
            op=origin.op,
            layer=name,
            layer_class=kind,
            dtype=origin.dtype,
            nan=origin.nan,
            steps_ago=trail.step - origin.step,
        ).send(origin.line)
        notes.NanSearch(on=False).send()
        self._stop_checking()
        _probe.observe(MODELS)
