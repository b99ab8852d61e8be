"""Loss scaling for float16 that the script cannot see: gradients are scaled only inside one call of backward().

Code that runs inside that call, such as a gradient hook, would see scaled values. So would a graph of gradients.
When the script has either, float16 steps aside for the rest of the run.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torchpulse._guest import active, patch, ranks, user_code
from torchpulse._recipe import status
from torchpulse._recipe.tensors import nodes_behind

# Lower than GradScaler's, whose first steps usually overflow and are lost. src/tune/settings.cpp prints it.
_FIRST_SCALE = 2.0**12
_GROWTH_INTERVAL = 2000

_HOOKS = "the script has gradient hooks, which would see scaled values"
_WAYS_TO_HOOK = (
    (torch.Tensor, "register_hook"),
    (torch.Tensor, "register_post_accumulate_grad_hook"),
    (torch.Tensor, "retain_grad"),
    (torch.utils.hooks.BackwardHook, "__init__"),
    (torch.nn.Module, "register_backward_hook"),
    (torch.nn.modules.module, "register_module_backward_hook"),
)


class LossScaling:
    def __init__(self) -> None:
        self._ruled_out = False
        self._scale = _FIRST_SCALE
        self._clean_calls = 0
        self._script_has_scaled = False  # the loss of the next backward call
        self._leaves: dict[int, Any] | None = None  # those of the backward call that is running
        self._overflowed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # gradients
        self._withheld: list[tuple[Any, Any]] = []
        for owner, name in _WAYS_TO_HOOK:
            if hasattr(owner, name):
                patch.permanent.around(owner, name, self._before_hook)
        patch.permanent.around(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._before_scale)
        patch.permanent.around(torch.autograd, "grad", self._before_grad)
        patch.permanent.wrap(torch.autograd, "backward", self._backward)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def can_cover(self, inputs: list[Any]) -> bool:
        """Whether a model may run in float16 on these tensors."""
        # Asked each time, as Lightning's first rank learns of the others only after it has started.
        if ranks.group_size(torch) > 1:
            self._rule_out("the ranks could disagree on the loss scale")
        if torch.is_grad_enabled() and any(_is_input_with_gradient(tensor) for tensor in inputs):
            status.declined(["precision"], "the script takes the gradient of an input, which could overflow")
            return False
        return not self._ruled_out

    def _rule_out(self, reason: str) -> None:
        if not self._ruled_out:
            self._ruled_out = True
            status.declined(["precision"], reason)

    def _before_hook(self, args: Any, kwargs: Any) -> None:
        if not _is_compiler_at_work():
            self._rule_out(_HOOKS)

    def _before_scale(self, args: Any, kwargs: Any) -> None:
        """The script's own GradScaler must see an overflow, and two scales together would always cause one."""
        self._script_has_scaled = args[0].is_enabled()

    def _before_grad(self, args: Any, kwargs: Any) -> None:
        # The compiler takes gradients to trace them, and so may a function inside a scaled backward pass.
        if self._leaves is None and not _is_compiler_at_work():
            self._rule_out("the script calls torch.autograd.grad, which loss scaling does not cover")

    def _backward(self, original: Any, tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> Any:
        roots = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
        if self._leaves is not None:
            # Activation checkpointing calls backward within backward. Its inputs pass the scale on.
            self._enlist(leaf for leaf in self._find_leaves(roots) if isinstance(leaf, torch.nn.Parameter))
            return original(tensors, grad_tensors, *args, **kwargs)
        if kwargs.get("create_graph") or (len(args) > 1 and args[1]):
            self._rule_out("the script builds a graph of gradients, which loss scaling does not cover")
        is_scaled, self._script_has_scaled = self._script_has_scaled, False
        seeds = None if self._ruled_out or is_scaled else self._scaled_seeds(roots, grad_tensors)
        leaves = [] if seeds is None else self._find_leaves(roots)
        if seeds is None or self._ruled_out:
            return original(tensors, grad_tensors, *args, **kwargs)
        self._leaves = {}
        try:
            self._enlist(leaves)
            return original(tensors, seeds, *args, **kwargs)
        finally:
            leaves, self._leaves = list(self._leaves.values()), None
            self._unscale(leaves)

    def _scaled_seeds(self, roots: list[Any], given: Any) -> list[Any] | None:
        """None for arguments that PyTorch should judge itself."""
        seeds = [given] if isinstance(given, torch.Tensor) else list(given or [None] * len(roots))
        if len(seeds) != len(roots) or not all(isinstance(root, torch.Tensor) for root in roots):
            return None
        pairs = list(zip(roots, seeds, strict=True))
        if any(seed is None and (root.numel() != 1 or not root.is_floating_point()) for root, seed in pairs):
            return None
        return [torch.full_like(root, self._scale) if seed is None else seed * self._scale for root, seed in pairs]

    def _find_leaves(self, roots: list[Any]) -> list[Any]:
        """Every tensor whose .grad the backward pass adds to."""
        leaves = [root for root in roots if isinstance(root, torch.Tensor) and root.is_leaf]
        nodes = nodes_behind(roots)
        kinds = set(map(type, nodes))
        if custom := next(filter(_is_scripts_function, kinds), None):
            self._rule_out(f"{custom.__name__} is the script's own, and would see scaled values")
        accumulators = {kind for kind in kinds if hasattr(kind, "variable")}
        leaves += [node.variable for node in nodes if type(node) in accumulators]
        if any(leaf._backward_hooks for leaf in leaves):
            self._rule_out(_HOOKS)
        return leaves

    def _enlist(self, leaves: Iterable[Any]) -> None:
        """What they have accumulated so far takes the scale too."""
        assert self._leaves is not None
        new = {id(leaf): leaf for leaf in leaves if id(leaf) not in self._leaves}
        self._leaves |= new
        if earlier := _gradients(new.values()):
            with torch.no_grad():
                torch._foreach_mul_(earlier, self._scale)

    @torch.no_grad()  # type: ignore[misc,untyped-decorator,unused-ignore]
    def _unscale(self, leaves: list[Any]) -> None:
        gradients = _gradients(leaves)
        if not gradients:
            return
        torch._foreach_mul_(gradients, 1 / self._scale)
        norms = [norm.to(gradients[0].device) for norm in torch._foreach_norm(gradients)]
        if torch.stack(norms).isfinite().all():
            self._clean_calls += 1
            if self._clean_calls % _GROWTH_INTERVAL == 0:
                self._scale *= 2
            return
        torch._foreach_zero_(gradients)
        self._overflowed.update((id(leaf.grad), leaf.grad) for leaf in leaves if leaf.grad is not None)
        self._scale = max(self._scale / 2, 1.0)
        self._clean_calls = 0

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """As under GradScaler, a step after an overflow changes nothing: optimizers pass over what has no gradient."""
        if active.is_compiling() or not self._overflowed:
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if self._overflowed.pop(id(parameter.grad), None) is not None:
                    self._withheld.append((parameter, parameter.grad))
                    parameter.grad = None

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        while not active.is_compiling() and self._withheld:
            parameter, gradient = self._withheld.pop()
            if parameter.grad is None:
                parameter.grad = gradient


def _is_compiler_at_work() -> bool:
    context = torch._guards.TracingContext
    return getattr(context, "try_get", context.get)() is not None


def _is_input_with_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and tensor.is_leaf and not isinstance(tensor, torch.nn.Parameter))


def _is_scripts_function(node_kind: type) -> bool:
    code = getattr(getattr(getattr(node_kind, "_forward_cls", None), "backward", None), "__code__", None)
    return code is not None and user_code.is_user_file(code.co_filename)


def _gradients(leaves: Iterable[Any]) -> list[Any]:
    gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
    return [gradient._values() if gradient.is_sparse else gradient for gradient in gradients]
