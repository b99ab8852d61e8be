"""The forward and the backward graph of one kind of call, which autograd sees as one operation."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchpulse._guest import guard
from torchpulse._recipe.graphs import device, layout
from torchpulse._recipe.graphs.gradient_store import GradientStore
from torchpulse._recipe.graphs.rehearsal import Rehearsal, without_cast_cache
from torchpulse._recipe.graphs.upkeep import Unfit
from torchpulse._recipe.tensors import gradients_of, map_tensors, nodes_behind

Pattern = tuple[bool, ...]  # which of a call's results get a gradient

_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class _StandIns(TorchFunctionMode):  # type: ignore[misc]
    """Operators get the twins in place of the weights, whose hooks and gradients stay untouched."""

    def __init__(self, weights: list[Any], twins: list[Any]) -> None:
        super().__init__()
        self._by_id = dict(zip(map(id, weights), twins, strict=True))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_tensors(lambda tensor: self._by_id.get(id(tensor), tensor), (args, kwargs or {}))
        return function(*args, **kwargs)


@contextlib.contextmanager
def _leaving_no_trace(buffers: list[Any], generator: Any) -> Iterator[None]:
    position, saved = device.random_position(generator), [buffer.detach().clone() for buffer in buffers]
    try:
        with guard.muted(), without_cast_cache():
            yield
    finally:
        for buffer, old in zip(buffers, saved, strict=True):
            buffer.data.copy_(old)
        device.set_random_position(generator, position)


class Passes:
    """Raises Unfit, or whatever the capture does."""

    def __init__(
        self, model: Any, call: Callable[..., Any], arguments: Any, rehearsal: Rehearsal, pattern: Pattern
    ) -> None:
        self.rehearsal, self.pattern = rehearsal, pattern
        self.surprise: str | None = None  # how a backward pass has differed from the captured one
        self.last_used = 0
        self.generator = device.generator()
        self._call, self._autocast = call, device.autocast()
        self._latest: Callable[[], _Call | None] = lambda: None
        self._lane = device.Lane()
        given: list[Any] = []
        layout.describe(arguments, given)
        self._inputs = [tensor.detach().clone() for tensor in given]
        self._learning = [at for at, tensor in enumerate(given) if tensor.requires_grad and any(pattern)]

        def forward() -> tuple[Any, list[Any], list[Any]]:
            inputs = [
                own.detach().requires_grad_(like.requires_grad) for own, like in zip(self._inputs, given, strict=True)
            ]
            args, kwargs = layout.with_tensors(arguments, given, inputs)
            # Autograd ties a weight to the stream of its first use, which a capture may not touch.
            twins = [weight.detach().requires_grad_() for weight in rehearsal.weights]
            with _StandIns(rehearsal.weights, twins):
                output = call(model, *args, **kwargs)
            results: list[Any] = []
            layout.describe(output, results)
            return output, results, [inputs[at] for at in self._learning] + twins

        with _leaving_no_trace(rehearsal.buffers, self.generator):
            self._lane.warm_up(lambda: self._try_out(*forward()[1:]))
            self._forward, (output, results, sources) = self._lane.capture(forward)
            if any(pattern):
                self._capture_backward(results, sources)
        self.constant = [at for at, result in enumerate(results) if not result.requires_grad]
        self._results = [result.detach() for result in results]
        self._output = layout.with_tensors(output, results, self._results)
        if label := rehearsal.places.change():
            raise Unfit(f"changes {label} in its forward")

    def _roots(self, results: list[Any]) -> list[Any]:
        return [result for result, is_used in zip(results, self.pattern, strict=True) if is_used]

    def _try_out(self, results: list[Any], sources: list[Any]) -> None:
        if not any(self.pattern):
            return
        roots, known = self._roots(results), set(map(id, sources))
        for node in nodes_behind(roots):
            if hasattr(node, "_forward_cls"):
                raise Unfit(f"runs Python in its backward pass, in {type(node).__name__}")
            if hasattr(node, "variable") and id(node.variable) not in known:
                raise Unfit("has a weight whose gradient a replay would miss")
        found = gradients_of(roots, [torch.zeros_like(root) for root in roots], sources)
        if any(gradient is not None and gradient.layout != torch.strided for gradient in found):
            raise Unfit("has sparse gradients")
        self._reached = [gradient is not None for gradient in found]

    def _capture_backward(self, results: list[Any], sources: list[Any]) -> None:
        roots = self._roots(results)
        reached = [source for source, is_reached in zip(sources, self._reached, strict=True) if is_reached]
        self._seeds = [torch.zeros_like(root) for root in roots]
        self._store = GradientStore(reached)
        # With the graph kept, a replay spoils no activation, and can be repeated as retain_graph=True asks.
        self._backward, _ = self._lane.capture(
            lambda: torch._foreach_copy_(self._store.slots, gradients_of(roots, self._seeds, reached, keep=True))
        )
        self._reaches_all = all(self._reached)

    def is_free(self) -> bool:
        """Whether no backward pass can still need the activations of the latest replay."""
        latest = self._latest()
        return latest is None or latest.arguments is None

    def run(self, model: Any, arguments: Any, inputs: list[Any]) -> Any:
        if not any(self.pattern):
            with torch.no_grad():
                return layout.with_tensors(self._output, self._results, self.forward(inputs))
        call = _Call(self, model, arguments, inputs)
        self._latest = weakref.ref(call)
        results = _apply_replay(call, *[inputs[at] for at in self._learning], *self.rehearsal.weights)
        return layout.with_tensors(self._output, self._results, results)

    def forward(self, inputs: list[Any]) -> tuple[Any, ...]:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._forward()
        return tuple(map(torch.Tensor.clone, self._results))

    def backward(self, call: "_Call", arriving: tuple[Any, ...]) -> Any:
        pattern = tuple([gradient is not None for gradient in arriving])
        if torch.is_grad_enabled():
            self.surprise = "has its gradients differentiated again"
        elif pattern != self.pattern:
            self.surprise = "gets gradients for other results than before"
        elif self._latest() is call:
            for seed, gradient in zip(self._seeds, self._roots(list(arriving)), strict=True):
                seed.copy_(gradient)
            found = self._store.fill(self._backward)
            if not _keeps_graph():
                call.arguments = call.inputs = call.model = None
            if self._reaches_all:
                return found
            rest = iter(found)
            return [next(rest) if is_reached else None for is_reached in self._reached]
        return self._compute_again(call, arriving)

    def _compute_again(self, call: "_Call", arriving: tuple[Any, ...]) -> Any:
        """Runs the call in Python with the same random numbers, for a backward pass that no graph has."""
        if call.arguments is None:
            raise RuntimeError("Trying to backward through the graph a second time; specify retain_graph=True")
        differentiable = torch.is_grad_enabled()
        cast = torch.autocast(device.TYPE, self._autocast, enabled=self._autocast is not None)
        with _leaving_no_trace(self.rehearsal.buffers, self.generator), torch.enable_grad():
            device.set_random_position(self.generator, call.random_position)
            # Views keep each gradient a partial one where one input stems from another.
            inputs = [tensor.view_as(tensor) for tensor in call.inputs]
            args, kwargs = layout.with_tensors(call.arguments, call.inputs, inputs)
            results: list[Any] = []
            weights = [weight.view_as(weight) for weight in self.rehearsal.weights]
            with cast, _StandIns(self.rehearsal.weights, weights):
                output = self._call(call.model, *args, **kwargs)
            layout.describe(output, results)
            pairs = [pair for pair in zip(results, arriving, strict=True) if pair[1] is not None]
            sources = [inputs[at] for at in self._learning] + weights
            if not pairs:
                return [None] * len(sources)
            roots, seeds = zip(*pairs, strict=True)
            return gradients_of(roots, seeds, sources, keep=differentiable, differentiable=differentiable)


class _Call:
    """One replay, for as long as autograd may come back to it."""

    __slots__ = ("__weakref__", "arguments", "inputs", "model", "passes", "random_position")

    def __init__(self, passes: Passes, model: Any, arguments: Any, inputs: Any) -> None:
        self.passes, self.model, self.arguments, self.inputs = passes, model, arguments, inputs
        self.random_position = device.random_position(passes.generator)


class _Replay(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: _Call, *sources: Any) -> Any:
        context.call = call
        context.set_materialize_grads(False)
        results = call.passes.forward(call.inputs)
        if call.passes.constant:
            context.mark_non_differentiable(*[results[at] for at in call.passes.constant])
        return results

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        return None, *context.call.passes.backward(context.call, arriving)


# Function.apply only adds work for torch.func, under which nothing is replayed.
_apply_replay = super(torch.autograd.Function, _Replay).apply
