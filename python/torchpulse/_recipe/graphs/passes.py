"""The forward and the backward graph of one kind of call, which autograd sees as one operation."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchpulse._guest import guard
from torchpulse._recipe.graphs import device, layout
from torchpulse._recipe.graphs.gradient_store import GradientStore
from torchpulse._recipe.graphs.lineage import lineage_of, linked
from torchpulse._recipe.graphs.rehearsal import Rehearsal, without_cast_cache
from torchpulse._recipe.graphs.upkeep import Unfit
from torchpulse._recipe.tensors import gradients_of, keeps_graph, map_tensors, nodes_behind

Pattern = tuple[bool, ...]  # which of a call's results get a gradient, from the script or from another of them


class _StandIns(TorchFunctionMode):  # type: ignore[misc]
    """Operators get the twins in place of the weights, whose hooks and gradients stay untouched."""

    def __init__(self, weights: list[Any], twins: list[Any]) -> None:
        super().__init__()
        self._by_id = dict(zip(map(id, weights), twins, strict=True))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_tensors(lambda tensor: self._by_id.get(id(tensor), tensor), (args, kwargs or {}))
        return function(*args, **kwargs)


def _copy(targets: list[Any], sources: list[Any]) -> None:
    """One kernel for each type, and no mark that autograd would take for a change."""
    for dtype in {target.dtype for target in targets}:
        torch._foreach_copy_(*([one.data for one in side if one.dtype == dtype] for side in (targets, sources)))


def _without_autocast() -> Any:
    """A backward pass is captured during the forward one, but scripts run it outside their autocast."""
    return torch.autocast(device.TYPE, enabled=False)


def _sum(parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else None


@contextlib.contextmanager
def _leaving_no_trace(buffers: list[Any], generator: Any) -> Iterator[None]:
    position, saved = device.random_position(generator), [buffer.detach().clone() for buffer in buffers]
    try:
        with guard.muted(), without_cast_cache():
            yield
    finally:
        device.set_random_position(generator, position)
        _copy(buffers, saved)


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
        self._before = [tensor.detach().clone() for tensor in rehearsal.written]  # as the latest replay found them

        def forward() -> tuple[Any, list[Any], list[Any]]:
            inputs = [
                own.detach().requires_grad_(like.requires_grad) for own, like in zip(self._inputs, given, strict=True)
            ]
            args, kwargs = layout.with_tensors(arguments, given, inputs)
            _copy(self._before, rehearsal.written)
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
        self._lineage = lineage_of(results)
        self._has_unused = sum(pattern) + len(self.constant) < len(results)
        self._results = [result.detach() for result in results]
        self._output = layout.with_tensors(output, results, self._results)
        if label := rehearsal.places.change():
            raise Unfit(f"changes {label} in its forward")

    def _roots(self, results: list[Any]) -> list[Any]:
        return [result for result, is_used in zip(results, self.pattern, strict=True) if is_used]

    def _try_out(self, results: list[Any], sources: list[Any]) -> None:
        if not any(self.pattern):
            if any(result.requires_grad for result in results):
                raise Unfit("has results whose gradients a replay would miss")
            return
        roots, known = self._roots(results), set(map(id, sources))
        for node in nodes_behind(roots):
            if hasattr(node, "_forward_cls"):
                raise Unfit(f"runs Python in its backward pass, in {type(node).__name__}")
            if hasattr(node, "variable") and id(node.variable) not in known:
                raise Unfit("has a weight whose gradient a replay would miss")
        with _without_autocast():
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
        with _without_autocast():
            self._backward, _ = self._lane.capture(
                lambda: torch._foreach_copy_(self._store.slots, gradients_of(roots, self._seeds, reached, keep=True))
            )
        self._reaches_all = all(self._reached)

    def is_free(self) -> bool:
        """Whether no backward pass can still need the activations of the latest replay."""
        latest = self._latest()
        return latest is None or latest.is_done

    def run(self, model: Any, arguments: Any, inputs: list[Any]) -> Any:
        if not any(self.pattern):
            with torch.no_grad():
                return layout.with_tensors(self._output, self._results, self.forward(inputs))
        if self._has_unused and (latest := self._latest()):
            latest.let_go()
        call = _Call(self, model, arguments, inputs)
        self._latest = weakref.ref(call)
        results = _apply_replay(call, *[inputs[at] for at in self._learning], *self.rehearsal.weights)
        if self._lineage:
            results = linked(call, self._lineage, results)
        return layout.with_tensors(self._output, self._results, results)

    def forward(self, inputs: list[Any]) -> tuple[Any, ...]:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._forward()
        return tuple(map(torch.Tensor.clone, self._results))

    def backward(self, call: "_Call", arriving: tuple[Any, ...]) -> Any:
        pattern = [gradient is not None for gradient in arriving]
        for at, earlier in self._lineage.items():
            for one in earlier:
                pattern[one] |= pattern[at]
        if torch.is_grad_enabled():
            self.surprise = "has its gradients differentiated again"
        elif tuple(pattern) != self.pattern:
            self.surprise = self.surprise or "gets gradients for other results than before"
        elif self._latest() is call and not call.handed_back:
            for seed, gradient in zip(self._seeds, self._roots(list(arriving)), strict=True):
                seed.zero_() if gradient is None else seed.copy_(gradient)
            found = self._store.fill(self._backward)
            if not keeps_graph():
                call.is_done = True
                if not self._has_unused:  # those may get a backward pass of their own, until the next replay
                    call.let_go()
            if self._reaches_all:
                return found
            rest = iter(found)
            return [next(rest) if is_reached else None for is_reached in self._reached]
        task = torch._C._current_graph_task_id()
        with self._computed_again(call) as (results, sources):
            parts = [
                self._from_one(results, at, gradient, sources, (task, at) in call.handed_back)[0]
                for at, gradient in enumerate(arriving)
                if gradient is not None
            ]
        return [_sum(part[at] for part in parts) for at in range(len(sources))]

    def hand_back(self, call: "_Call", at: int, gradient: Any) -> list[Any]:
        """What the gradient of one result adds to those of the results that it stems from."""
        self.surprise = "has results that stem from each other, and the script looks at their gradients"
        call.handed_back += ((torch._C._current_graph_task_id(), at),)
        with self._computed_again(call) as (results, sources):
            return self._from_one(results, at, gradient, sources, stops=True)[1]

    def _from_one(self, results: list[Any], at: int, gradient: Any, sources: list[Any], stops: bool) -> Any:
        """The gradients of the sources. If it `stops` at earlier results, also what arrives at each of those."""
        earlier = [results[one] for one in self._lineage[at]] if stops else []
        arrived: list[Any] = [None] * len(earlier)

        def stop(position: int, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
            own = earlier[position].output_nr
            arrived[position] = gradients[own]
            return tuple(
                one if slot != own or one is None else torch.zeros_like(one) for slot, one in enumerate(gradients)
            )

        hooks = [one.grad_fn.register_prehook(functools.partial(stop, place)) for place, one in enumerate(earlier)]
        try:
            return gradients_of([results[at]], [gradient], sources, True, torch.is_grad_enabled()), arrived
        finally:
            for hook in hooks:
                hook.remove()

    @contextlib.contextmanager
    def _computed_again(self, call: "_Call") -> Iterator[tuple[list[Any], list[Any]]]:
        """The results and sources of the call, from Python and as they were, for a backward pass that no graph has."""
        if call.arguments is None:
            raise RuntimeError("Trying to backward through the graph a second time; specify retain_graph=True")
        cast = torch.autocast(device.TYPE, self._autocast, enabled=self._autocast is not None)
        with _leaving_no_trace(self.rehearsal.buffers, self.generator):
            device.set_random_position(self.generator, call.random_position)
            if self._latest() is call:
                _copy(self.rehearsal.written, self._before)
            with torch.enable_grad(), cast, self.rehearsal.places.as_they_were():
                # Views keep each gradient a partial one where one input stems from another.
                inputs = [tensor.view_as(tensor) for tensor in call.inputs]
                args, kwargs = layout.with_tensors(call.arguments, call.inputs, inputs)
                weights = [weight.view_as(weight) for weight in self.rehearsal.weights]
                with _StandIns(self.rehearsal.weights, weights):
                    output = self._call(call.model, *args, **kwargs)
            results: list[Any] = []
            layout.describe(output, results)
            yield results, [inputs[at] for at in self._learning] + weights


class _Call:
    """One replay, for as long as autograd may come back to it."""

    __slots__ = ("__weakref__", "arguments", "handed_back", "inputs", "is_done", "model", "passes", "random_position")

    def __init__(self, passes: Passes, model: Any, arguments: Any, inputs: Any) -> None:
        self.passes, self.model, self.arguments, self.inputs = passes, model, arguments, inputs
        self.random_position = device.random_position(passes.generator)
        self.is_done = False  # the captured backward pass has run, and will not again
        self.handed_back: tuple[tuple[int, int], ...] = ()  # the backward pass and the result, of each hand_back()

    def let_go(self) -> None:
        self.arguments = self.inputs = self.model = None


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
