"""Runs one call of a model, forward and backward, on the GPU and then on the CPU.

At the border of every layer the CPU's values and gradients are compared with the GPU's and then replaced by them.
So each difference comes from the code since the last border, and rounding never adds up over a deep model.
"""

import inspect
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from torchpulse._check import trace_log
from torchpulse._guest.user_code import is_user_file

_DROPOUT_RATES = ("dropout", "attention_dropout", "dropout_p", "dropout_prob", "drop_prob", "attn_drop")


def copy_to(value: Any, device: str) -> Any:
    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return leaf.detach().to(device, copy=True)

    def copy_unless_lengths(part: Any) -> Any:
        if isinstance(part, torch.nn.utils.rnn.PackedSequence):
            return part._replace(data=part.data.detach()).to(device)
        return tree_map(copy, part)

    args, kwargs = value
    return tuple(map(copy_unless_lengths, args)), {key: copy_unless_lengths(part) for key, part in kwargs.items()}


def _is_real_numbers(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.layout == torch.strided


def _difference(gpu: torch.Tensor, cpu: torch.Tensor) -> dict[str, Any]:
    dtype = str(cpu.dtype)[6:]
    if gpu.shape != cpu.shape:
        return {"dtype": dtype, "unmatched": cpu.numel()}
    gpu, cpu = gpu.detach().flatten().float(), cpu.detach().flatten().float()
    finite = gpu.isfinite() & cpu.isfinite()
    unmatched = int((~finite & (gpu != cpu) & ~(gpu.isnan() & cpu.isnan())).sum())
    # Masks hold the lowest number there is, which would drown every other.
    usable = finite & ((cpu.abs() < 1e15) | (gpu != cpu))
    reference, error = torch.where(usable, cpu, 0).abs(), torch.where(usable, gpu - cpu, 0).abs()
    sizes = {}
    for name, values in (("reference", reference), ("error", error)):
        sizes[f"{name}_rms"] = torch.linalg.vector_norm(values, dtype=torch.float64).item() / math.sqrt(len(values))
        sizes[f"{name}_max"] = values.max().item()
    return {"dtype": dtype, "unmatched": unmatched, **{name: min(size, 1e300) for name, size in sizes.items()}}


class _Border(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: torch.Tensor, cross: Callable) -> torch.Tensor:
        context.cross = cross
        return cross("output", value).clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.cross("gradient", gradient), None


class _OnCpu(TorchFunctionMode):
    """For a forward method that names the GPU, or uses a tensor there that is neither parameter nor buffer."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        def to_cpu(value: Any) -> Any:
            if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] in ("cuda", "mps"):
                return torch.device("cpu")
            return value.cpu() if isinstance(value, torch.Tensor) and not value.is_cpu else value

        func = torch.Tensor.cpu if func is torch.Tensor.cuda else func
        return func(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs or {}))


class _Replay:
    def __init__(self, model: torch.nn.Module, call_place: trace_log.Place) -> None:
        self.model, self.call_place = model, call_place
        self.names = {module: name for name, module in model.named_modules()}
        self.places: dict[torch.nn.Module, trace_log.Place] = {}
        self.from_gpu: dict[tuple, torch.Tensor] = {}
        self.random: set[torch.nn.Module] = set()
        self.on_cpu = False
        self.stack: list[torch.nn.Module] = []
        self.calls: Counter = Counter()
        self.generator_state = torch.get_rng_state()

    def report(self, module: torch.nn.Module, what: str, **fields: Any) -> None:
        layer = {"model": type(self.model).__name__, "layer": self.names[module], "type": type(module).__name__}
        trace_log.write("layer", self.places.get(module), **layer, what=what, random=module in self.random, **fields)

    def cross(self, key: tuple, author: torch.nn.Module, what: str, value: torch.Tensor) -> torch.Tensor:
        if not self.on_cpu:
            self.from_gpu[key, what] = value.detach().to("cpu", copy=True)
            return value
        gpu = self.from_gpu.pop((key, what), None)
        if gpu is None or not value.numel():
            return value
        self.report(author, what, **_difference(gpu, value))
        return torch.empty_like(value).copy_(gpu) if gpu.shape == value.shape else value

    def border(self, values: Any, module: torch.nn.Module, before: torch.nn.Module, after: torch.nn.Module) -> Any:
        """`before` computed the values, and `after` will compute their gradients."""
        if self.on_cpu and not torch.equal(state := torch.get_rng_state(), self.generator_state):
            self.random.add(before)
            self.generator_state = state
        self.calls[module] += 1
        leaves, structure = tree_flatten(values)
        crossed = {}  # attention tests whether its inputs are one and the same tensor
        for index, leaf in enumerate(leaves):
            if _is_real_numbers(leaf) and not leaf.is_nested and id(leaf) not in crossed:

                def cross(what: str, value: torch.Tensor, key: tuple = (module, self.calls[module], index)) -> Any:
                    return self.cross(key, before if what == "output" else after, what, value)

                crossed[id(leaf)] = _Border.apply(leaf, cross)
        return tree_unflatten([crossed.get(id(leaf), leaf) for leaf in leaves], structure)

    def enter(self, module: torch.nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        caller = self.stack[-1] if self.stack else self.model
        if module not in self.places:
            self.places[module] = _definition(module) or self.calling_line()
        self.stack.append(module)
        return self.border((args, kwargs), module, caller, module)

    def calling_line(self) -> trace_log.Place:
        """The line of the innermost forward method that the user wrote, or else where the model was called."""
        return trace_log.here() if any(map(_definition, self.stack)) else self.call_place

    def leave(self, module: torch.nn.Module, _args: tuple, output: Any) -> Any:
        self.stack.pop()
        return self.border(output, module, module, self.stack[-1] if self.stack else self.model)

    def run_on(self, device: str, inputs: Any, buffers: dict[str, torch.Tensor]) -> None:
        self.model.zero_grad()
        self.model.to(device)
        for name, buffer in self.model.named_buffers():
            buffer.detach().copy_(buffers[name])
        self.on_cpu, self.calls, self.stack = device == "cpu", Counter(), []
        torch.manual_seed(0)
        self.generator_state = torch.get_rng_state()
        args, kwargs = copy_to(inputs, device)
        outputs = [leaf for leaf in tree_flatten(self.model(*args, **kwargs))[0] if _is_real_numbers(leaf)]
        outputs = [output for output in outputs if output.requires_grad]
        generator = torch.Generator().manual_seed(0)
        gradients = [torch.randn(output.shape, generator=generator).to(output) for output in outputs]
        if outputs:
            torch.autograd.backward(outputs, gradients)
        for module in reversed(self.names):
            for name, parameter in module.named_parameters(recurse=False):
                if parameter.grad is not None:
                    self.cross((module, name), module, f"gradient of {name}", parameter.grad.to_dense())

    def run(self, gpu: str, inputs: Any) -> None:
        handles = []
        for module in self.names:
            _make_repeatable(module)
            if not isinstance(module, torch.jit.ScriptModule):
                handles.append(module.register_forward_pre_hook(self.enter, with_kwargs=True))
                handles.append(module.register_forward_hook(self.leave))
        buffers = {name: buffer.detach().to("cpu", copy=True) for name, buffer in self.model.named_buffers()}
        try:
            self.run_on(gpu, inputs, buffers)
            with _OnCpu():
                self.run_on("cpu", inputs, buffers)
        finally:
            for handle in handles:
                handle.remove()


def _definition(module: torch.nn.Module) -> trace_log.Place:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code and is_user_file(code.co_filename) else None


def _make_repeatable(module: torch.nn.Module) -> None:
    """Switches off dropout, as the two devices draw different random numbers, and Accelerate's autocast."""
    is_dropout = isinstance(module, torch.nn.modules.dropout._DropoutNd) or type(module).__name__ == "StochasticDepth"
    for name in ("p",) if is_dropout else _DROPOUT_RATES:
        if isinstance(vars(module).get(name), float):
            setattr(module, name, 0.0)
    if "_original_forward" in vars(module):
        module.forward = module._original_forward


def _switch_off_tf32() -> None:
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def compare_all(calls: list[tuple]) -> None:
    gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    trace_log.write("device", type=gpu)
    if gpu is None:
        return
    _switch_off_tf32()
    for model, inputs, place in calls:
        dtype = next(model.parameters()).dtype
        # An earlier model's autocast may have left them in half precision.
        inputs = tree_map(lambda leaf, to=dtype: leaf.to(to) if _is_real_numbers(leaf) else leaf, inputs)
        try:
            with torch.inference_mode(False), torch.enable_grad(), torch._C._DisableAutocast():
                _Replay(model, place).run(gpu, inputs)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"[:1000]
            trace_log.write("replay_failed", place, model=type(model).__name__, message=message)
