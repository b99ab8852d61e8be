"""Runs a replayed call again in Python, as it was, for a backward pass that no graph has."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from torchpulse._recipe.graphs import device, layout
from torchpulse._recipe.graphs.unseen import StandIns, copy_all, leaving_no_trace
from torchpulse._recipe.tensors import gradients_of

OTHER_RESULTS = "gets gradients for other results than before"


class Call:
    """One replay, for as long as autograd may come back to it."""

    __slots__ = ("__weakref__", "handed_back", "inputs", "model", "number", "passes", "random_position")

    def __init__(self, passes: Any, model: Any, inputs: Any, random_position: Any) -> None:
        self.passes, self.model, self.inputs, self.random_position = passes, model, inputs, random_position
        self.number = passes.replays
        self.handed_back: tuple[tuple[int, int], ...] = ()  # the backward pass and the result, of each hand_back()

    def held(self) -> Any:
        if self.passes is None:
            raise RuntimeError("Trying to backward through the graph a second time; specify retain_graph=True")
        return self.passes

    def let_go(self) -> None:
        self.passes = self.inputs = self.model = None


def has_chosen_inputs() -> bool:
    """Whether this backward pass comes from autograd.grad() or backward(inputs=...), which may name any tensor."""
    return not torch.autograd._is_checkpoint_valid()


def gradients(call: Call, arriving: dict[int, Any]) -> list[Any]:
    """Those of all the sources, from those of some results."""
    task, passes = torch._C._current_graph_task_id(), call.held()
    totals = [None] * (len(passes.learning) + len(passes.rehearsal.weights))
    arriving = {at: gradient for at, gradient in arriving.items() if gradient is not None}
    if not arriving:
        return totals
    with _computed(call) as (results, sources):
        for at, gradient in arriving.items():
            stops = passes.lineage[at] if (task, at) in call.handed_back else []
            parts = _from_one(results, at, gradient, sources, stops)[0]
            totals = [a if b is None else b if a is None else a + b for a, b in zip(totals, parts, strict=True)]
    return totals


def hand_back(call: Call, at: int, gradient: Any) -> list[Any]:
    """What the gradient of one result adds to those of the results that it stems from."""
    passes = call.held()
    passes.surprise = "has results that stem from each other, and the script looks at their gradients"
    call.handed_back += ((torch._C._current_graph_task_id(), at),)
    with _computed(call) as (results, sources):
        return _from_one(results, at, gradient, sources, passes.lineage[at])[1]


def _from_one(
    results: list[Any], at: int, gradient: Any, sources: list[Any], stops: list[int]
) -> tuple[Any, list[Any]]:
    """The gradients of the sources, and what arrives at the results where the pass `stops`."""
    arrived = dict.fromkeys(stops)

    def stop(where: int, slots: tuple[Any, ...]) -> tuple[Any, ...]:
        own = results[where].output_nr
        arrived[where] = slots[own]
        return slots if slots[own] is None else (*slots[:own], torch.zeros_like(slots[own]), *slots[own + 1 :])

    hooks = [results[where].grad_fn.register_prehook(functools.partial(stop, where)) for where in stops]
    try:
        found = gradients_of([results[at]], [gradient], sources, keep=True, differentiable=torch.is_grad_enabled())
    finally:
        for hook in hooks:
            hook.remove()
    return found, list(arrived.values())


def _source(tensor: Any) -> Any:
    """A view keeps each gradient a partial one where one input stems from another."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


@contextlib.contextmanager
def _computed(call: Call) -> Iterator[tuple[list[Any], list[Any]]]:
    """The call's results and sources."""
    passes = call.held()
    rehearsal, is_latest = passes.rehearsal, call.number == passes.replays
    cast = torch.autocast(device.TYPE, passes.autocast, enabled=passes.autocast is not None)
    with leaving_no_trace(rehearsal.buffers, passes.generator):
        device.set_random_position(passes.generator, call.random_position)
        if is_latest:
            copy_all(rehearsal.written, passes.written_before)
        with torch.enable_grad(), cast, rehearsal.places.as_they_were():
            # The script may have filled its own tensors anew.
            inputs = [tensor.clone() for tensor in passes.inputs] if is_latest else list(call.inputs)
            for at in passes.learning:
                inputs[at] = _source(call.inputs[at])
            args, kwargs = layout.with_tensors(passes.arguments, passes.inputs, inputs)
            weights = list(map(_source, rehearsal.weights))
            with StandIns(rehearsal.weights, weights):
                output = passes.plain(call.model, *args, **kwargs)
        results: list[Any] = []
        layout.describe(output, results)
        yield results, [inputs[at] for at in passes.learning] + weights
