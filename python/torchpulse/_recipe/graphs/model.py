"""Decides for each call of one model whether it is replayed, rehearsed, captured or left to Python."""

import functools
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import guard
from torchpulse._recipe import status
from torchpulse._recipe.graphs import device, layout, upkeep
from torchpulse._recipe.graphs.passes import Passes, Pattern
from torchpulse._recipe.graphs.rehearsal import Rehearsal
from torchpulse._recipe.graphs.upkeep import Unfit

_MOST_KINDS = 256
_MOST_PASSES = 8  # of one kind of call: one for each that waits for its backward pass
_STALE_CALLS = 64
_FIRST_AUDIT_S, _LONGEST_AUDIT_GAP_S = 10.0, 60.0

_all: "weakref.WeakSet[ModelGraphs]" = weakref.WeakSet()


def release_all() -> bool:
    """Gives the memory of every graph back, for good. False if there was none."""
    holders = [graphs for graphs in _all if graphs.has_graphs()]
    for graphs in holders:
        graphs.give_up("needs the memory that its graphs kept")
    return bool(holders)


class _Kind:
    """The calls with the same shapes, constants and modes."""

    def __init__(self, wait: float) -> None:
        self.passes: list[Passes] = []
        self.wait = wait  # calls until the next rehearsal or capture
        self.setbacks = 0
        self.rehearsal: Rehearsal | None = None
        self.is_verified = False  # a second rehearsal did the same, and changed nothing
        self.pattern: Pattern | None = None
        self.is_differentiated_twice = False
        self._task = -1  # the backward pass that `pattern` is of

    def watch(self, results: list[Any]) -> None:
        """Learns how the script takes the gradients of a rehearsal's results."""
        if not any(result.requires_grad for result in results):
            self.pattern = ()
        elif self.pattern == ():
            self.pattern = None
        for at, result in enumerate(results):
            if result.grad_fn:
                hook = functools.partial(_Kind._see, weakref.ref(self), at, len(results), result.output_nr)
                result.grad_fn.register_prehook(hook)

    @staticmethod
    def _see(reference: Any, at: int, count: int, slot: int, gradients: tuple[Any, ...]) -> None:
        kind, task = reference(), torch._C._current_graph_task_id()
        if kind is None or gradients[slot] is None:
            return
        so_far = kind.pattern if kind._task == task and len(kind.pattern or ()) == count else (False,) * count
        kind.pattern, kind._task = (*so_far[:at], True, *so_far[at + 1 :]), task
        kind.is_differentiated_twice |= torch.is_grad_enabled()


def _has_saving_hooks() -> bool:
    """Checkpointing and offloading see each tensor that is saved for the backward pass."""
    autograd = torch._C._autograd
    if not autograd._saved_tensors_hooks_is_enabled():
        return False
    try:
        autograd._saved_tensors_hooks_disable("")  # refused while there are some
    except RuntimeError:
        return True
    finally:
        autograd._saved_tensors_hooks_enable()
    return False


def _is_watched() -> bool:
    """Whether something expects to see each operator, or the call is part of a backward pass."""
    core = torch._C
    return bool(
        core._len_torch_dispatch_stack()
        or core._len_torch_function_stack() > ("torch.utils._device" in sys.modules and _has_default_device())
        or torch.is_anomaly_enabled()
        or core._current_graph_task_id() != -1
        or _has_saving_hooks()
    )


def _has_default_device() -> bool:
    return getattr(sys.modules["torch.utils._device"], "CURRENT_DEVICE", None) is not None


class ModelGraphs:
    def __init__(self, name: str, plain: Callable[..., Any]) -> None:
        self._name, self._plain = name, plain
        self._thread = threading.get_ident()
        self._kinds: dict[Any, _Kind] = {}
        self._calls = 0
        self._gave_up = False
        self.stood_aside = False  # in the latest call, so an error in it was the script's own
        self._audit_gap_s = _FIRST_AUDIT_S
        self._audit_at = math.inf
        _all.add(self)

    def has_graphs(self) -> bool:
        return any(kind.passes for kind in self._kinds.values())

    def forget(self) -> None:
        self._kinds = {}

    def give_up(self, reason: str) -> None:
        self._gave_up = True
        self.forget()
        upkeep.decline(self._name, reason)

    def __call__(self, model: Any, args: Any, kwargs: Any, variant: Any) -> Any:
        """`variant` stands for whatever else of the recipe decides which kernels run."""
        inputs: list[Any] = []
        self.stood_aside = False
        kind = self._kind_of(model, args, kwargs, variant, inputs)
        if kind is None:
            return self._stand_aside(model, args, kwargs)
        self._calls += 1
        for passes in kind.passes:
            if passes.is_free() and not passes.surprise and passes.rehearsal.places.change() is None:
                if time.monotonic() > self._audit_at and sys.getprofile() is None:
                    return self._audit(passes, model, args, kwargs)
                passes.last_used = self._calls
                status.used("cuda_graphs")
                return passes.run(model, inputs)
        kind.wait -= 1
        if kind.wait >= 0 or not upkeep.can_prepare() or sys.getprofile() is not None:
            return self._stand_aside(model, args, kwargs)
        self._review(kind)
        if kind.wait < 0 and not kind.is_verified:
            return self._rehearse(kind, model, args, kwargs)
        if kind.wait < 0 and (passes_now := self._capture(kind, model, (args, kwargs))):
            status.used("cuda_graphs")
            return passes_now.run(model, inputs)
        return self._stand_aside(model, args, kwargs)

    def _stand_aside(self, model: Any, args: Any, kwargs: Any) -> Any:
        self.stood_aside = True
        return self._plain(model, *args, **kwargs)

    def _kind_of(self, model: Any, args: Any, kwargs: Any, variant: Any, inputs: list[Any]) -> _Kind | None:
        if self._gave_up or threading.get_ident() != self._thread or _is_watched():
            return None
        try:
            arguments = layout.describe(args, inputs), kwargs and layout.describe(kwargs, inputs) or None
            if not inputs:
                raise Unfit("takes no tensor")
        except Unfit as reason:
            upkeep.decline(self._name, reason)
            return None
        context = device.context()
        if context is None:
            return None
        key = arguments, context, variant, device.autocast(), torch.is_grad_enabled(), model.training
        kind = self._kinds.get(key)
        if kind is None:
            if len(self._kinds) >= _MOST_KINDS:
                upkeep.decline(self._name, "is called with ever new shapes or values")
                self._kinds = {key: kind for key, kind in self._kinds.items() if kind.passes}
            # Another shape may be that of an epoch's last batch, or may never come again.
            kind = self._kinds[key] = _Kind(wait=2 if self._calls else 0)
        return kind

    def _refuse(self, kind: _Kind, reason: object, wait: float = math.inf) -> None:
        kind.wait, kind.rehearsal, kind.is_verified = wait, None, False
        upkeep.decline(self._name, reason)

    def _set_back(self, kind: _Kind, reason: str) -> None:
        """What changes once in an epoch costs a new capture. What keeps changing is tried ever more rarely."""
        kind.setbacks += 1
        kind.rehearsal, kind.is_verified, kind.pattern = None, False, None
        if kind.setbacks > 2:
            self._refuse(kind, reason, wait=4**kind.setbacks)

    def _review(self, kind: _Kind) -> None:
        """Drops the graphs and the rehearsal that no longer hold."""
        surprise = next((passes.surprise for passes in kind.passes if passes.surprise), None)
        kind.passes = [
            passes
            for passes in kind.passes
            if not passes.surprise
            and (self._calls - passes.last_used < _STALE_CALLS or passes.rehearsal.places.change() is None)
        ]
        if surprise or kind.is_differentiated_twice:
            kind.passes = []
            self._refuse(kind, surprise or "has its gradients differentiated again")
        elif kind.rehearsal and (label := kind.rehearsal.places.change()):
            self._set_back(kind, f"depends on {label}, which keeps changing")

    def _rehearse(self, kind: _Kind, model: Any, args: Any, kwargs: Any) -> Any:
        earlier, rehearsal = kind.rehearsal, Rehearsal()
        with upkeep.preparing():
            output = rehearsal.run(model, self._plain, args, kwargs, earlier)
        if rehearsal.problem and (earlier or kind.setbacks):
            self._refuse(kind, rehearsal.problem)
        elif rehearsal.problem:
            kind.setbacks += 1  # a first call may set things up
        else:
            kind.rehearsal, kind.is_verified = rehearsal, bool(earlier and earlier.trace == rehearsal.trace)
            if earlier and not kind.is_verified:
                self._set_back(kind, "does other work from call to call")
            results: list[Any] = []
            layout.describe(output, results)
            kind.watch(results)
        return output

    def _capture(self, kind: _Kind, model: Any, arguments: Any) -> Passes | None:
        rehearsal = kind.rehearsal
        if rehearsal is None or kind.pattern is None:
            return None
        try:
            if len(kind.passes) >= _MOST_PASSES:
                kind.passes = [passes for passes in kind.passes if passes.rehearsal is rehearsal]
            if len(kind.passes) >= _MOST_PASSES:
                raise Unfit(f"is called more than {_MOST_PASSES} times before a backward pass")
            if not device.has_room(2 * (rehearsal.memory_bytes + sum(weight.nbytes for weight in rehearsal.weights))):
                raise Unfit("would keep too much memory in its graphs")
            with upkeep.preparing():
                passes = Passes(model, self._plain, arguments, rehearsal, kind.pattern)
        except Exception as error:
            guard.raise_if_the_scripts(error)
            is_known = isinstance(error, Unfit)
            self._refuse(kind, error if is_known else f"could not be captured: {status.error_text(error)}")
            return None
        passes.last_used, kind.setbacks = self._calls, 0
        kind.passes.insert(0, passes)
        self._audit_at = min(self._audit_at, time.monotonic() + self._audit_gap_s)
        return passes

    def _audit(self, passes: Passes, model: Any, args: Any, kwargs: Any) -> Any:
        """Now and then Python runs the call after all, in case it depends on something that is not watched."""
        rehearsal = Rehearsal()
        output = rehearsal.run(model, self._plain, args, kwargs, passes.rehearsal)
        if rehearsal.problem or rehearsal.trace != passes.rehearsal.trace:
            self.give_up(rehearsal.problem or "has begun to do other work, for a reason that could not be seen")
        self._audit_gap_s = min(2 * self._audit_gap_s, _LONGEST_AUDIT_GAP_S)
        self._audit_at = time.monotonic() + self._audit_gap_s
        return output
