"""Replays the step of a fused Adam, AdamW or SGD while its gradients lie where they lay when it was captured."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import active, guard, patch
from torchpulse._recipe import status
from torchpulse._recipe.graphs import device, light_calls, upkeep
from torchpulse._recipe.graphs.places import Places

_KINDS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
_MOST_GRAPHS = 4
_MOST_SIGHTINGS = 64
_REPLAYS_TO_PAY = 32


class _Step:
    def __init__(self, optimizer: Any, step: Callable[[Any], object], like: Any) -> None:
        self.replays = 0
        self._groups = list(optimizer.param_groups)
        # The rates are read from the GPU, so a schedule needs no new graph.
        self._rates = [like.new_zeros((), dtype=torch.float32) for _ in self._groups]
        self._known: list[Any] = [None] * len(self._groups)
        self._lane = device.Lane()
        own = [{key: group[key] for key in ("lr", "capturable") if key in group} for group in self._groups]
        try:
            for group, options, rate in zip(self._groups, own, self._rates, strict=True):
                group.update(dict.fromkeys(options, True), lr=rate)
            with guard.muted():
                self._replay, _ = self._lane.capture(lambda: step(optimizer))
        finally:
            for group, options in zip(self._groups, own, strict=True):
                group.update(options)
        self.places = _places_of(optimizer)

    def run(self) -> None:
        for position, group in enumerate(self._groups):
            rate = group["lr"]
            if isinstance(rate, torch.Tensor):
                self._rates[position].copy_(rate.reshape(()))
                self._known[position] = None
            elif rate != self._known[position]:
                self._rates[position].fill_(rate)
                self._known[position] = rate
        self._replay()
        self.replays += 1


def _places_of(optimizer: Any) -> Places:
    places, parameters, states = Places(), [], []

    def add(holder: Any, keys: Any, label: str) -> None:
        places.add_size(holder, label)
        for key in keys:
            places.add(holder, key, key if isinstance(key, str) else label)

    # Not its attributes, one of which may lead back to it and keep it alive.
    for name in ("state", "param_groups"):
        places.add_reading(functools.partial(getattr, weakref.proxy(optimizer), name), name)
    add(optimizer.param_groups, range(len(optimizer.param_groups)), "its groups")
    for group in optimizer.param_groups:
        add(group, group.keys() - {"lr"}, "its options")
        if isinstance(betas := group.get("betas"), list):
            add(betas, range(len(betas)), "betas")
        add(group["params"], range(len(group["params"])), "its parameters")
        parameters += group["params"]
    # By its values, since looking a tensor up runs Python.
    entries = optimizer.state.values()
    places.add_reading(lambda: hash(tuple(map(id, entries))), "its state")
    for state in entries:
        add(state, list(state), "its state")
        states += [value for value in state.values() if isinstance(value, torch.Tensor)]
    places.set_tensors(parameters, states)
    return places


def _is_ready(optimizer: Any, stepping: list[Any]) -> bool:
    """Whether a step is fused kernels alone, and sets no state up."""
    if not stepping or not all(device.holds(one) and device.is_current(one.device) for one in stepping):
        return False
    for group in optimizer.param_groups:
        if not group.get("fused") or any(isinstance(value, torch.Tensor) for value in group.get("betas", ())):
            return False
        needed = "exp_avg" if "betas" in group else "momentum_buffer" if group["momentum"] else None
        for parameter in group["params"]:
            if needed and parameter.grad is not None and optimizer.state.get(parameter, {}).get(needed) is None:
                return False
    return True


class _Steps:
    """The graphs of one optimizer, by the addresses of its gradients."""

    def __init__(self) -> None:
        self.graphs: dict[Any, _Step] = {}
        self._seen: set[Any] = set()
        self._wait = 0.0
        self._setbacks = 0

    def replay(self, optimizer: Any, step: Callable[[Any], object]) -> bool:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        try:
            key = tuple([0 if (gradient := one.grad) is None else gradient.data_ptr() for one in parameters])
        except RuntimeError:  # a sparse one
            return False
        graph = self.graphs.get(key)
        if graph is not None and (label := graph.places.change()):
            self._drop(key, optimizer, f"has {label} changed in most steps")
            graph = None
        if graph is None:
            graph = self._capture(key, optimizer, step, [one for one in parameters if one.grad is not None])
        if graph is None or device.is_capturing():
            return False
        graph.run()
        return True

    def _drop(self, key: Any, optimizer: Any, reason: str) -> None:
        self._setbacks = self._setbacks + 1 if self.graphs.pop(key).replays < _REPLAYS_TO_PAY else 0
        if self._setbacks > 2:
            self._wait = 4**self._setbacks
            upkeep.decline(type(optimizer).__name__, reason)

    def _capture(self, key: Any, optimizer: Any, step: Callable[[Any], object], stepping: list[Any]) -> _Step | None:
        self._wait -= 1
        if key not in self._seen:
            self._seen = {key, *self._seen} if len(self._seen) < _MOST_SIGHTINGS else {key}
            return None
        if self._wait >= 0 or not upkeep.can_prepare() or not _is_ready(optimizer, stepping) or device.is_capturing():
            return None
        if len(self.graphs) >= _MOST_GRAPHS:
            self._drop(next(iter(self.graphs)), optimizer, "finds its gradients at ever new addresses")
        try:
            with upkeep.preparing():
                self.graphs[key] = _Step(optimizer, step, stepping[0])
        except Exception as error:
            guard.raise_if_the_scripts(error)
            self._wait = float("inf")
            upkeep.decline(type(optimizer).__name__, f"could not be captured: {status.error_text(error)}")
        return self.graphs.get(key)


def install(is_on: Callable[[], bool]) -> None:
    known: weakref.WeakKeyDictionary[Any, _Steps] = weakref.WeakKeyDictionary()

    def replaying(step: Any) -> Any:
        @functools.wraps(step)
        def wrapper(optimizer: Any, closure: Any = None) -> Any:
            # A GradScaler gives a fused optimizer new tensors in each step.
            if active.is_compiling() or not is_on() or type(optimizer) not in _KINDS or "found_inf" in vars(optimizer):
                return step(optimizer, closure)
            loss = None
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            steps = known.get(optimizer) or known.setdefault(optimizer, _Steps())
            if not steps.replay(optimizer, step):
                step(optimizer)
            return loss

        vars(wrapper)["is_replayed"] = True
        return wrapper

    # The step goes inside the wrapper that calls the hooks, which a class gets with its first instance.
    light_calls.install(lambda optimizer: type(optimizer) in _KINDS and is_on())
    for kind in _KINDS:
        if step := vars(kind).get("step"):
            if getattr(step, "hooked", False):
                step = torch.optim.Optimizer.profile_hook_step(replaying(step.__wrapped__))
                step.hooked = True
            else:
                step = replaying(step)
            patch.permanent.set(kind, "step", step)
