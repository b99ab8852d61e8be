"""Runs the script's outermost modules under autocast, on channels_last inputs, compiled, or as CUDA graphs.

nn.Module sends its calls to `_compiled_call_impl` if that is set, and leaves it out of pickles and copies. A default
on the class sees each module's first call, and then steps aside: the modules inside a model cost nothing.
"""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe import attention, choice, compiling, status
from torchpulse._recipe.kept_tensors import KeptTensors
from torchpulse._recipe.module_hooks import ModuleHooks
from torchpulse._recipe.precision import HalfPrecision, Precisions
from torchpulse._recipe.tensors import map_tensors, tensors_in
from torchpulse._recorder import describe, lifecycle

SETTINGS = {
    "precision": "the script's steps called no model with parameters, or only layers of one",
    "channels_last": "the script gave no nn.Module a batch of images as an argument of its own",
    "compile": "the script's steps trained no uncompiled model, or called only layers of one",
    "cuda_graphs": "the script called no nn.Module on a CUDA device often enough in the same way",
    "attention": "the script called no nn.Module, or this PyTorch cannot order attention's kernels",
}
# What an operation raises that does not take a data type or a layout.
_REFUSALS = (RuntimeError, TypeError, ValueError, AssertionError)
_AS_IT_IS = contextlib.nullcontext()
# These would come without the settings too, or are left from earlier work.
_GPU_FAILURES = ("out of memory", "command buffer execution failed")


def _is_compiling() -> bool:
    return "torch._dynamo" in sys.modules and torch._dynamo.is_compiling()


is_compiling = getattr(torch.compiler, "is_compiling", _is_compiling)


class _Calls(threading.local):
    """Modules that are called inside a model, or while PyTorch checks a trace, run as they are."""

    depth = 0


class _Chosen:
    """What the present settings ask of every model."""

    precisions = Precisions()
    half: HalfPrecision | None = None
    graphs: Any = None  # the module graphs.model, if this PyTorch can have them


_calls = _Calls()
# A trial is shown each call that runs with the settings: the module, its arguments, and its call without them.
on_tuned_call: Callable[[Any, Any, Any, Callable[..., Any]], None] | None = None
# For each class of model, the highest _purpose() with which one has been called.
_main_purposes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


def is_captured() -> bool:
    """Whether the call is being traced, exported or transformed. What comes of that must be the script's own model."""
    if is_compiling():
        return True
    fx = torch.fx._symbolic_trace
    is_fx_tracing = fx._get_is_fx_tracing() if hasattr(fx, "_get_is_fx_tracing") else fx._is_fx_tracing_flag
    return bool(is_fx_tracing or torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active())


def _purpose(module: Any) -> int:
    """Highest for training, lowest for inference."""
    return 2 * torch.is_grad_enabled() + bool(module.training)


def _to_channels_last(value: Any) -> Any:
    """Only tuples are looked into. The model may write to another container, and a copy would lose that."""
    if type(value) is tuple:
        return tuple(map(_to_channels_last, value))
    is_image = isinstance(value, torch.Tensor) and value.dim() == 4 and value.is_floating_point()
    if not is_image or value.layout != torch.strided:
        return value
    status.used("channels_last")
    return value.contiguous(memory_format=torch.channels_last)


def _with_room(run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    try:
        return run(module, args, kwargs)
    except torch.cuda.OutOfMemoryError:
        if not (_Chosen.graphs and _Chosen.graphs.release_all()):
            raise
    return run(module, args, kwargs)


class _Model:
    """The call of one outermost module."""

    def __init__(self, module: Any, own: Any = None) -> None:
        self._name = type(module).__name__
        self._plain = compiling.call if own is None else lambda _, *args, **kwargs: own(*args, **kwargs)
        self._is_plain = own is None and not any(hasattr(part, "_orig_mod") for part in module.modules())
        mode = choice.now.get("compile") if self._is_plain else None
        self._compiles_inference = mode == "inference"
        mode = "default" if self._compiles_inference else mode
        self._compiled = compiling.Compiled(self._name, mode) if mode else None
        self._replays = mode == "reduce-overhead"
        self._graphs: Any = _Chosen.graphs and _Chosen.graphs.ModelGraphs(self._name, self._plain)
        # It holds us, and a cycle would keep its memory after `del model`. Graphs hold its attributes, and so us.
        self._module = weakref.ref(module, self._graphs and (lambda _, graphs=self._graphs: graphs.forget()))
        self._kept: KeptTensors | None = None
        self._purpose = -1
        self._hooks: ModuleHooks | None = None
        self._follow_choice(module)

    def _follow_choice(self, module: Any) -> None:
        self._leave_half(module)
        self._choice = settings = choice.now
        self._half = _Chosen.half
        self._kept = KeptTensors(module, self._half.dtype) if self._half else None
        # Only the inputs change layout. Convolutions follow them, and checkpoints stay as they were.
        self._channels_last = settings.get("channels_last", False)
        self._uses_graphs = self._graphs and settings.get("cuda_graphs") and self._is_plain and not self._compiled
        self._attention = settings.get("attention") if attention.can_choose() else None
        in_use = (self._half, self._channels_last, self._compiled, self._uses_graphs, self._attention)
        self._settings = [name for name, on in zip(SETTINGS, in_use, strict=True) if on]
        self._refused: set[int] = set()  # the purposes for which a call has failed

    @property
    def is_compiled(self) -> bool:
        return self._plain is not compiling.call or (self._compiled is not None and not self._compiled.gave_up)

    def __reduce__(self) -> tuple[Any, ...]:
        """Some modules copy all of their attributes, as LSTM and LightningModule do. A copy must not call this one."""
        return type(None), ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if is_captured() or _calls.depth > 0:
            return self._plain(module, *args, **kwargs)
        if self._choice is not choice.now:
            self._follow_choice(module)
        _calls.depth += 1
        try:
            if not self._is_tunable(module):
                self._leave_half(module)
                return _with_room(self._run_plain, module, args, kwargs)
            if on_tuned_call is not None:
                on_tuned_call(module, args, kwargs, self._call_untuned)
            try:
                return _with_room(self._run_tuned, module, args, kwargs)
            except _REFUSALS as error:
                if not self._may_be_ours(error):
                    raise
                refusal = status.error_text(error)
            self._leave_half(module)
            # An error of the script's own comes again, and from its own code.
            output = self._plain(module, *args, **kwargs)
            self._refused.add(_purpose(module))
            status.declined(self._settings, f"{self._name} failed with {refusal}")
            return output
        finally:
            _calls.depth -= 1

    def _call_untuned(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        self._leave_half(module)
        return as_it_is(self._plain, module, *args, **kwargs)

    def _run_plain(self, module: Any, args: Any, kwargs: Any) -> Any:
        return self._plain(module, *args, **kwargs)

    def _leave_half(self, module: Any) -> None:
        if self._kept:
            self._kept.before_plain_call(module)

    def _is_tunable(self, module: Any) -> bool:
        purpose = _purpose(module)
        # No trial has checked the evaluation of a model that trains, or of a copy, nor what the script does with it.
        # A framework evaluates as it trains, with its own option for precision too.
        main_purpose = _main_purposes.get(type(module), 0)
        if purpose < main_purpose and describe.running_framework() is None:
            return False
        if self._hooks is None or purpose > self._purpose:
            self._purpose = purpose
            self._hooks = ModuleHooks(module)
            _main_purposes[type(module)] = max(purpose, main_purpose)
        elif self._hooks.refresh(module):
            for stale in filter(None, (self._compiled, self._graphs)):
                stale.forget()
        if self._hooks.has_late_ones():
            status.declined(self._settings, f"{self._name} got a hook after its first call, which must see it as it is")
            return False
        return purpose not in self._refused

    def _may_be_ours(self, error: Exception) -> bool:
        is_compilers = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
        if is_compilers and status.in_trial():
            return False
        if self._settings == ["cuda_graphs"] and self._graphs.stood_aside:
            return False
        return bool(self._settings) and not any(words in str(error) for words in _GPU_FAILURES)

    def _run_tuned(self, module: Any, args: Any, kwargs: Any) -> Any:
        autocast = None
        if self._half and (parameter := next(module.parameters(), None)) is not None:
            autocast = self._half.autocast(self._name, parameter, tensors_in((args, kwargs)))
            if autocast is None:
                self._leave_half(module)
        if self._channels_last:
            args, kwargs = _to_channels_last(args), {name: _to_channels_last(it) for name, it in kwargs.items()}
        try:
            with autocast or _AS_IT_IS, attention.preferring(self._attention) if self._attention else _AS_IT_IS:
                output = self._run(module, args, kwargs)
        finally:
            # Under the script's own autocast, 16 bits are what it would have got.
            if self._kept and autocast and describe.autocast_dtype(torch, autocast.device) is None:
                self._kept.after_lowered_call(module)
        if autocast:
            status.used("precision")
        if not (autocast or self._channels_last or self._replays):
            return output
        lowered = self._half.dtype if self._half and autocast else None
        return map_tensors(lambda tensor: self._restore(tensor, lowered), output, in_objects=True)

    def _run(self, module: Any, args: Any, kwargs: Any) -> Any:
        # Inference and generation bring shapes of their own, and would be compiled again for little.
        if self._compiled and not self._compiled.gave_up and (torch.is_grad_enabled() or self._compiles_inference):
            if self._half:
                lifecycle.note_autocast()
            try:
                output = self._compiled(module, *args, **kwargs)
            except torch._dynamo.exc.TorchDynamoException as error:
                if status.in_trial():
                    raise
                failure = status.error_text(error)
            else:
                status.used("compile")
                return output
            output = self._plain(module, *args, **kwargs)
            self._compiled.give_up(f"failed to compile with {failure}")
            return output
        if self._uses_graphs:
            return self._graphs(module, args, kwargs, self._attention)
        return self._plain(module, *args, **kwargs)

    def _restore(self, tensor: Any, lowered: Any) -> Any:
        """The script gets what it got before: float32, the usual layout, and memory that no replay overwrites."""
        result = tensor.float() if tensor.dtype == lowered else tensor
        if self._channels_last and result.dim() == 4 and result.layout == torch.strided:
            result = result.contiguous()
        return result.clone() if self._replays and result is tensor else result


def as_it_is(original: Any, *args: Any, **kwargs: Any) -> Any:
    _calls.depth += 1
    try:
        return original(*args, **kwargs)
    finally:
        _calls.depth -= 1


def is_inside_a_model() -> bool:
    return _calls.depth > 0


def release(model: Any) -> None:
    """From now on it runs as it is, so that a library can compile it."""
    for part in model.modules():
        own = vars(part).get("_compiled_call_impl")
        if own is None or (isinstance(own, _Model) and not own.is_compiled):
            vars(part)["_compiled_call_impl"] = None


def _stay_out_of_torchscript() -> None:
    recursive, tracing = sys.modules.get("torch.jit._recursive"), sys.modules.get("torch.jit._trace")
    if recursive is not None and hasattr(recursive, "ignored_attributes"):
        patch.permanent.set(recursive, "ignored_attributes", [*recursive.ignored_attributes, "_compiled_call_impl"])
    if hasattr(tracing, "_check_trace"):
        patch.permanent.wrap(tracing, "_check_trace", as_it_is)


def _prepare_graphs() -> None:
    if torch.__version__ < "2.5":
        status.declined(["cuda_graphs"], "it needs PyTorch 2.5")
        return
    from torchpulse._recipe.graphs import device, model, optimizer

    _Chosen.graphs = model
    device.prepare()
    optimizer.install(lambda: bool(choice.now.get("cuda_graphs")))


def switch(settings: dict[str, Any]) -> None:
    _Chosen.half = _Chosen.precisions.switch(settings.get("precision"))


def configure(settings: dict[str, Any]) -> None:
    status.used(*(name for name in SETTINGS if settings.get(name) is False))
    if settings.get("cuda_graphs"):
        _prepare_graphs()
    wanted = {name for name in SETTINGS if settings.get(name) not in (None, False, "tf32")}
    if not wanted and not status.in_trial():
        return

    def adopt(module: Any, own: Any = None) -> None:
        is_exported = isinstance(module, (torch.jit.ScriptModule, torch.fx.GraphModule))
        starts_a_trace = not is_exported and type(module).__module__.startswith(("torch.jit", "torch.onnx"))
        if _calls.depth > 0 or starts_a_trace or (next(module.parameters(), None) is None and not is_exported):
            vars(module)["_compiled_call_impl"] = own
            return
        for part in module.modules():
            # A wrapper that is put around a model for one purpose, such as evaluation, is judged as the model is.
            if isinstance(vars(part).setdefault("_compiled_call_impl", None), _Model):
                purposes = (_main_purposes.get(type(one), 0) for one in (module, part))
                _main_purposes[type(module)] = max(purposes)
        vars(module)["_compiled_call_impl"] = own if is_exported else _Model(module, own)

    def first_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_captured():
            return self._call_impl(*args, **kwargs)
        adopt(self)
        return (vars(self)["_compiled_call_impl"] or self._call_impl)(*args, **kwargs)

    def compile_in_place(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        adopt(self, self._compiled_call_impl)

    def replicate(original: Any, self: Any) -> Any:
        replica = original(self)
        vars(replica)["_compiled_call_impl"] = None  # DataParallel's copy would call the module that it came from
        return replica

    patch.permanent.set(torch.nn.Module, "_compiled_call_impl", first_call)
    patch.permanent.wrap(torch.nn.Module, "compile", compile_in_place)
    patch.permanent.wrap(torch.nn.Module, "_replicate_for_data_parallel", replicate)
    _stay_out_of_torchscript()
