"""The forward and the backward graph of one kind of call."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._recipe.graphs import again, device, layout, nodes
from torchpulse._recipe.graphs.again import Call
from torchpulse._recipe.graphs.gradient_store import GradientStore
from torchpulse._recipe.graphs.rehearsal import Rehearsal
from torchpulse._recipe.graphs.unseen import StandIns, copy_all, leaving_no_trace
from torchpulse._recipe.graphs.upkeep import Unfit
from torchpulse._recipe.tensors import gradients_of, keeps_graph, nodes_behind

Pattern = tuple[bool, ...]  # which of a call's results get a gradient, from the script or from another of them


def _without_autocast() -> Any:
    """A backward pass is captured during the forward one, but scripts run it outside their autocast."""
    return torch.autocast(device.TYPE, enabled=False)


def _sources_behind(result: Any, sources: list[Any]) -> list[int]:
    positions = {id(source): at for at, source in enumerate(sources)}
    leaves = [id(node.variable) for node in nodes_behind([result]) if hasattr(node, "variable")]
    if not set(leaves) <= positions.keys():
        raise Unfit("has a weight whose gradient a replay would miss")
    return sorted(positions[leaf] for leaf in leaves)


def _is_batched(gradient: Any) -> bool:
    functorch = torch._C._functorch
    return gradient is not None and (
        functorch.is_legacy_batchedtensor(gradient) or functorch.is_batchedtensor(gradient)
    )


class Passes:
    """Raises Unfit, or whatever the capture does. Its sources are the inputs and weights that need gradients."""

    def __init__(
        self, model: Any, plain: Callable[..., Any], arguments: Any, rehearsal: Rehearsal, pattern: Pattern
    ) -> None:
        self.rehearsal, self.pattern = rehearsal, pattern
        self.surprise: str | None = None  # how a backward pass has differed from the captured one
        self.last_used = self.replays = 0
        self.generator = device.generator()
        self.plain, self.autocast = plain, device.autocast()
        self._latest: Callable[[], Call | None] = lambda: None
        self._lane = device.Lane()
        given: list[Any] = []
        layout.describe(arguments, given)
        self.inputs = [tensor.detach().clone() for tensor in given]
        self.arguments = layout.with_tensors(arguments, given, self.inputs)
        self.learning = [at for at, tensor in enumerate(given) if tensor.requires_grad and any(pattern)]
        self.written_before = [tensor.detach().clone() for tensor in rehearsal.written]  # the latest replay

        def forward() -> tuple[Any, list[Any], list[Any]]:
            inputs = [
                own.detach().requires_grad_(like.requires_grad) for own, like in zip(self.inputs, given, strict=True)
            ]
            args, kwargs = layout.with_tensors(arguments, given, inputs)
            copy_all(self.written_before, rehearsal.written)
            # Autograd ties a weight to the stream of its first use, which a capture may not touch.
            twins = [weight.detach().requires_grad_() for weight in rehearsal.weights]
            with StandIns(rehearsal.weights, twins):
                output = plain(model, *args, **kwargs)
            results: list[Any] = []
            layout.describe(output, results)
            return output, results, [inputs[at] for at in self.learning] + twins

        with leaving_no_trace(rehearsal.buffers, self.generator):
            self._lane.warm_up(lambda: self._try_out(*forward()[1:]))
            self._forward, (output, results, sources) = self._lane.capture(forward)
            if any(pattern):
                self._capture_backward(results, sources)
        self.lineage = nodes.lineage_of(results)
        self._results = [result.detach() for result in results]
        self._output = layout.with_tensors(output, results, self._results)
        if label := rehearsal.places.change():
            raise Unfit(f"changes {label} in its forward")

    def _roots(self, results: Any) -> list[Any]:
        return [result for result, is_used in zip(results, self.pattern, strict=True) if is_used]

    def _try_out(self, results: list[Any], sources: list[Any]) -> None:
        if not any(self.pattern):
            if any(result.requires_grad for result in results):
                raise Unfit("has results whose gradients a replay would miss")
            return
        roots = self._roots(results)
        for node in nodes_behind(roots):
            if hasattr(node, "_forward_cls"):
                raise Unfit(f"runs Python in its backward pass, in {type(node).__name__}")
        behind = [_sources_behind(result, sources) for result in results]
        self.unserved = [at for at, is_used in enumerate(self.pattern) if not is_used]
        # The results that could get a gradient and have not, with their sources.
        self.spares = {at: behind[at] for at in self.unserved if results[at].requires_grad}
        with _without_autocast():
            found = gradients_of(roots, [torch.zeros_like(root) for root in roots], sources)
        if any(gradient is not None and gradient.layout != torch.strided for gradient in found):
            raise Unfit("has sparse gradients")
        self._reached = [at for at, gradient in enumerate(found) if gradient is not None]

    def _capture_backward(self, results: list[Any], sources: list[Any]) -> None:
        roots, reached = self._roots(results), [sources[at] for at in self._reached]
        self._seeds = [torch.zeros_like(root) for root in roots]
        self._store = GradientStore(reached)
        # With the graph kept, a replay spoils no activation, and can be repeated as retain_graph=True asks.
        with _without_autocast():
            self._backward, _ = self._lane.capture(
                lambda: torch._foreach_copy_(self._store.slots, gradients_of(roots, self._seeds, reached, keep=True))
            )

    def is_free(self) -> bool:
        """Whether no backward pass can still need the activations of the latest replay."""
        latest = self._latest()
        return latest is None or latest.passes is None

    def run(self, model: Any, inputs: list[Any]) -> Any:
        if not any(self.pattern):
            with torch.no_grad():
                return layout.with_tensors(self._output, self._results, self.forward(inputs))
        self.replays += 1
        call = Call(self, model, inputs, device.random_position(self.generator))
        self._latest = weakref.ref(call)
        sources = [inputs[at] for at in self.learning] + self.rehearsal.weights
        reached = sources if len(self._reached) == len(sources) else [sources[at] for at in self._reached]
        results = list(nodes.replay(call, *reached))
        if self.spares:  # their backward pass may come long after the others'
            later = Call(self, model, inputs, call.random_position)
            for at, behind in self.spares.items():
                results[at] = nodes.spare(later, at, results[at], *[sources[one] for one in behind])
        for at, earlier in self.lineage.items():
            owner = later if at in self.spares else call
            results[at] = nodes.link(owner, at, results[at], *[results[one] for one in earlier])
        return layout.with_tensors(self._output, self._results, results)

    def forward(self, inputs: list[Any]) -> tuple[Any, ...]:
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        self._forward()
        return tuple(map(torch.Tensor.clone, self._results))

    def backward(self, call: Call, arriving: tuple[Any, ...]) -> list[Any]:
        pattern = [gradient is not None for gradient in arriving]
        for at, earlier in self.lineage.items():
            for one in earlier:
                pattern[one] |= pattern[at]
        if torch.is_grad_enabled():
            self.surprise = "has its gradients differentiated again"
        elif tuple(pattern) != self.pattern:
            self.surprise = self.surprise or again.OTHER_RESULTS
        elif again.has_chosen_inputs() and any(map(_is_batched, arriving)):
            self.surprise = "gets a batch of gradients at once"
        elif self._latest() is call and not call.handed_back:
            for seed, gradient in zip(self._seeds, self._roots(arriving), strict=True):
                seed.zero_() if gradient is None else seed.copy_(gradient)
            found = self._store.fill(self._backward)
            if not keeps_graph():
                call.let_go()
            return found
        found = again.gradients(call, dict(enumerate(arriving)))
        return [found[at] for at in self._reached]
