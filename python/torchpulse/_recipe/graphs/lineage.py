"""Keeps a call's results dependent on each other, as a model's logits are on the features that it also returns.

A replay is one operation for autograd, so no gradient would flow from one of its results to another. That shows only
if the script asks for the gradient of the earlier one. A link from the later one then supplies it.
"""

from collections.abc import Sequence
from typing import Any

import torch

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


def linked(call: Any, lineage: Lineage, replayed: Sequence[Any]) -> list[Any]:
    results = list(replayed)
    for at, earlier in lineage.items():
        results[at] = _apply_link(call, at, results[at], *[results[one] for one in earlier])
    return results


class _Link(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: Any, at: int, result: Any, *earlier: Any) -> Any:
        context.call, context.at, context.earlier, context.count = call, at, earlier, len(earlier)
        context.set_materialize_grads(False)
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        # False under autograd.grad() and backward(inputs=...), which may name any tensor.
        is_for_all_weights = torch.autograd._is_checkpoint_valid()
        is_watched = any(one._backward_hooks or one.retains_grad for one in context.earlier)
        if not keeps_graph():
            context.earlier = ()  # the script may keep its losses, and so this
        if gradient is None or (is_for_all_weights and not is_watched):
            return None, None, gradient, *[None] * context.count
        return None, None, gradient, *context.call.passes.hand_back(context.call, context.at, gradient)


_apply_link = super(torch.autograd.Function, _Link).apply
