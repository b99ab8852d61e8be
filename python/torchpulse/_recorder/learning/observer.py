"""A watcher that the probe tells of single calls. An event goes to the method `on_EVENT`, if there is one.

At any time:
    new_mode(model)         it is first called with or without gradients, in training or eval mode
    bad_loss(loss, batch)   a loss is not finite; `batch` is (size, addresses of the inputs, the update has been made)
    step()                  the steps that `_probe.observe(NOTHING, steps)` asked to wait for have passed
After `_probe.observe(MODELS)`:
    enter(model, inputs), leave(model, output), backward(loss), gradients(), step()
    mask(mask, its keyword), scaler(), update(optimizer), inner_update(optimizer), updated()
After `_probe.observe(LAYERS)`, also:
    enter_layer(layer, inputs), leave_layer(layer, output)

A call that raises has no closing event.
"""

from __future__ import annotations

from typing import Any

from torchpulse import _probe
from torchpulse._recorder.watchers.watcher import Watcher

NOTHING, MODELS, LAYERS = range(3)


class Observer(Watcher):
    def attach(self) -> None:
        _probe.configure({"observer": self._observe})

    def detach(self) -> None:
        _probe.observe(NOTHING)
        _probe.configure({"observer": None})

    def _observe(self, event: str, *arguments: Any) -> None:
        if method := getattr(self, f"on_{event}", None):
            # A tensor of the script's own class would run its __torch_function__.
            with self.torch._C.DisableTorchFunction():
                self.guarded(method, *arguments)
