"""torch.compile for one model, with a way out for the backward passes that compiled code cannot take."""

import contextlib
import copy
import functools
import itertools
import types
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe import status
from torchpulse._recipe.tensors import keeps_graph
from torchpulse._recorder.describe import autocast_dtype

_numbers = itertools.count()


def call(module: Any, *args: Any, **kwargs: Any) -> Any:
    return module._call_impl(*args, **kwargs)


class Compiled:
    running: "Compiled | None" = None

    def __init__(self, name: str, mode: str) -> None:
        self.gave_up = False
        self._name = name
        self._mode = mode
        self._function: Any = None

    def forget(self) -> None:
        """The compiler does not notice when a hook is removed."""
        self._function = None

    def give_up(self, reason: str) -> None:
        self.gave_up = True
        status.declined(["compile"], f"{self._name} {reason}")

    def __call__(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        if self._function is None:
            _prepare_compiler()
            # The compiler counts recompilations for each code object and gives up at eight, so each model gets its own.
            code = call.__code__.replace(co_name=f"model_{next(_numbers)}")
            self._function = torch.compile(types.FunctionType(code, globals()), mode=self._mode)
        Compiled.running = self
        try:
            return self._function(module, *args, **kwargs)
        finally:
            Compiled.running = None


@functools.cache
def _prepare_compiler() -> None:
    import torch._functorch.config

    # A backward pass that reuses the memory of saved tensors cannot run twice, as under retain_graph=True.
    if hasattr(torch._functorch.config, "donated_buffer"):
        torch._functorch.config.donated_buffer = False
    patch.permanent.wrap(torch._TorchCompileInductorWrapper, "__call__", _compile_graph)


def _compile_graph(original: Any, compiler: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    if Compiled.running is None:
        return original(compiler, graph, *args, **kwargs)
    plain = _PlainGraph(Compiled.running, graph)  # first, as compiling rewrites the graph
    compiled = original(compiler, graph, *args, **kwargs)

    def run(*inputs: Any) -> Any:
        outputs = compiled(*inputs)
        plain.stand_by(inputs, outputs)
        return outputs

    # With the compiler's own marks, it would take this for a wrapper of its own and call what is inside.
    vars(run).update(item for item in getattr(compiled, "__dict__", {}).items() if "_torchdynamo" not in item[0])
    return run


class _PlainGraph:
    """Compiled gradients cannot be differentiated again, as a gradient penalty needs, and nothing announces one.

    When a backward pass turns out to build a graph, this runs the same operations uncompiled and gives their gradients.
    """

    def __init__(self, owner: Compiled, graph: Any) -> None:
        self._owner = owner
        self._graph = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        self._autocasts = {device: autocast_dtype(torch, device) for device in ("cpu", "cuda", "mps")}

    def stand_by(self, inputs: tuple[Any, ...], outputs: Any) -> None:
        node = None
        results = {}  # by the node's number for it: the position among the outputs, and whether that is a view of it
        for position, output in enumerate(outputs):
            for is_view, tensor in enumerate((output, getattr(output, "_base", None))):
                maker = getattr(tensor, "grad_fn", None)
                if (
                    tensor is not None
                    and type(maker).__name__ == "CompiledFunctionBackward"
                    and not _is_among(tensor, inputs)
                ):
                    node = maker
                    results[tensor.output_nr] = (position, is_view)
                    break
        if node is not None:
            node.register_hook(functools.partial(self._after_backward, list(inputs), results, node.next_functions))

    def _after_backward(
        self, inputs: list[Any], results: dict[int, Any], edges: Any, gradients: Any, arriving: Any
    ) -> tuple[Any, ...] | None:
        if not torch.is_grad_enabled():
            if not keeps_graph():
                inputs.clear()  # with the node's saved tensors: the script may keep its loss for long
            return None
        self._owner.give_up("has its gradients differentiated again, which compiled code does not support")
        # Copies keep buffers as they are, and each gradient a partial one where one input stems from another.
        copies = [_stand_in(value) for value in inputs]
        with contextlib.ExitStack() as contexts:
            for device, dtype in self._autocasts.items():
                if dtype is not None:
                    contexts.enter_context(torch.autocast(device, getattr(torch, dtype)))
            outputs = self._graph(*copies)
        pairs = [
            (outputs[position]._base if is_view else outputs[position], arriving[number])
            for number, (position, is_view) in results.items()
            if arriving[number] is not None
        ]
        if not pairs:
            return (None,) * len(gradients)
        sources = [(value, alias) for value, alias in zip(inputs, copies, strict=True) if _needs_gradient(value)]
        sources += [(weight, weight) for weight in self._graph.parameters() if weight.requires_grad]
        roots, seeds = zip(*pairs, strict=True)
        found = torch.autograd.grad(roots, [alias for _, alias in sources], seeds, create_graph=True, allow_unused=True)
        by_edge: dict[Any, Any] = {}
        for (value, _), gradient in zip(sources, found, strict=True):
            if gradient is not None:
                edge = value.view_as(value).grad_fn.next_functions[0]
                by_edge[edge] = by_edge[edge] + gradient if edge in by_edge else gradient
        return tuple(
            None if old is None else by_edge.pop(edge, None) for edge, old in zip(edges, gradients, strict=True)
        )


def _is_among(tensor: Any, inputs: tuple[Any, ...]) -> bool:
    return id(tensor) in map(id, inputs)


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _stand_in(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value
