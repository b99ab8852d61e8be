"""How autograd sees a replay.

One node stands for the results that the captured backward pass serves. Each other result has a node of its own, so that
a backward pass visits only what it would have without graphs. A result that stems from another, as logits do from the
features that the model also returns, is linked to that one, in case the script asks for the earlier one's gradient.
"""

from typing import Any

import torch

from torchpulse._recipe.graphs import again
from torchpulse._recipe.graphs.again import Call
from torchpulse._recipe.tensors import keeps_graph, nodes_behind

Lineage = dict[int, list[int]]  # for a result, those that it stems from, which come before it here too


def lineage_of(results: list[Any]) -> Lineage:
    edges = {(result.grad_fn, result.output_nr): at for at, result in enumerate(results) if result.grad_fn}
    found = {
        at: sorted(
            {edges[edge] for node in nodes_behind([results[at]]) for edge in node.next_functions if edge in edges}
        )
        for at in edges.values()
    }
    return {at: found[at] for at in sorted(found, key=lambda at: len(found[at])) if found[at]}


class _Replay(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Call, *sources: Any) -> Any:
        context.call = call
        context.set_materialize_grads(False)
        results = call.passes.forward(call.inputs)
        if call.passes.unserved:
            context.mark_non_differentiable(*[results[at] for at in call.passes.unserved])
        return results

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        return None, *context.call.held().backward(context.call, arriving)


class _Spare(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Call, at: int, result: Any, *sources: Any) -> Any:
        context.call, context.at = call, at
        context.set_materialize_grads(False)
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        passes = context.call.held()
        if gradient is not None:
            passes.surprise = passes.surprise or again.OTHER_RESULTS
        found = again.gradients(context.call, {context.at: gradient})
        return None, None, None, *[found[at] for at in passes.spares[context.at]]


class _Link(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Call, at: int, result: Any, *earlier: Any) -> Any:
        context.call, context.at, context.earlier, context.count = call, at, earlier, len(earlier)
        context.set_materialize_grads(False)
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        is_watched = any(one._backward_hooks or one.retains_grad for one in context.earlier)
        if not keeps_graph():
            context.earlier = ()  # the script may keep its losses, and so this
        if gradient is None or not (is_watched or again.has_chosen_inputs()):
            return None, None, gradient, *[None] * context.count
        return None, None, gradient, *again.hand_back(context.call, context.at, gradient)


# Function.apply only adds work for torch.func, under which nothing is replayed.
replay, spare, link = (super(torch.autograd.Function, kind).apply for kind in (_Replay, _Spare, _Link))
