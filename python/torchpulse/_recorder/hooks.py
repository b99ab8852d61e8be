"""Where the probe hooks PyTorch. A hook that this release does not allow is noted, and the others work."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import sys
import time
from collections.abc import Callable
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes, patch
from torchpulse._guest.guard import guarded
from torchpulse._recorder import collectives, describe, loader_lines, requests

# Tensor methods, as (name, hook, call).
_READS = [
    ("item", "read", "item"),
    ("tolist", "read", "tolist"),
    ("__bool__", "read", "bool"),
    ("__float__", "read", "float"),
    ("__int__", "read", "int"),
]
_GPU_METHODS = [
    ("nonzero", "read", "nonzero"),
    ("to", "move", "to"),
    ("cuda", "move", "to"),
    ("cpu", "move", "cpu"),
    ("copy_", "copy", "copy_"),
]
_TRACERS = [
    "_create_function_from_trace",
    "_create_function_from_trace_with_dict",
    "_create_graph_by_tracing",
    "ScriptModule._create_method_from_trace",
    "ScriptModule._create_method_from_trace_with_dict",
]
# As (module, path). Much of a framework's checkpoint passes outside torch.save: gathering, copying and writing.
_SAVES = [
    ("safetensors.torch", "save_file"),
    ("transformers.modeling_utils", "PreTrainedModel.save_pretrained"),
    ("transformers.trainer", "Trainer._save_checkpoint"),
    ("accelerate.accelerator", "Accelerator.save_state"),
    ("lightning.pytorch.trainer.trainer", "Trainer.save_checkpoint"),
    ("pytorch_lightning.trainer.trainer", "Trainer.save_checkpoint"),
    ("lightning.fabric.fabric", "Fabric.save"),
    ("torch.distributed.checkpoint", "save"),
]
# As (module, path, whether its object is training). Outside training, such a loop's own calls are the steps.
_EVALUATIONS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("transformers.trainer", "Trainer.evaluate", lambda trainer: trainer.is_in_train),
    *(
        (f"{package}.loops.evaluation_loop", "_EvaluationLoop.run", lambda loop: loop.trainer.state.fn == "fit")
        for package in ("lightning.pytorch", "pytorch_lightning")
    ),
]


def install(
    torch: Any, stop_tracing: Callable[..., None], sample_memory: Callable[[], None], training_gpu: Callable[[], Any]
) -> None:
    dynamo = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    _probe.configure(
        {
            "tensor_type": torch.Tensor,
            "parameter_type": torch.nn.Parameter,
            "is_grad_enabled": torch.is_grad_enabled,
            "is_mode_enabled": getattr(torch._C, "_is_torch_function_mode_enabled", None),
            "disable_modes": torch._C.DisableTorchFunction,
            "set_eval_frame": getattr(dynamo, "set_eval_frame", None),
        }
    )
    has_gpu_support = bool(torch.version.cuda) or torch.backends.mps.is_built()
    _intercept(torch, "nn.Module.__call__", "module", "forward")
    _intercept(torch, "autograd.Variable._execution_engine.run_backward", "backward", "backward")
    _intercept(torch, "utils.data.DataLoader.__iter__", "iter", "iter")
    # Python 3.11 goes past that hook when a subclass or a wrapper, such as Accelerate's, calls __iter__ by name.
    for iterator in ("_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter"):
        _intercept(torch, f"utils.data.dataloader.{iterator}.__init__", "iter", "iter")
    _intercept(torch, "utils.data.dataloader._BaseDataLoaderIter.__next__", "next", "next")
    guarded(loader_lines.watch)(torch)
    _intercept(torch, "Tensor.__repr__", "read", "print")
    _intercept(torch, "Tensor.__format__", "read", "print")
    _intercept(torch, "_C._push_on_torch_function_stack", "mode", "forward")
    guarded(_hook_tensor_methods)(torch, _READS + (_GPU_METHODS if has_gpu_support else []))
    for hook in (_hook_optimizers, _hook_scaler, _hook_save, _hook_tracers, requests.install):
        guarded(hook)(torch)
    guarded(_hook_collectives)(torch, training_gpu)
    if has_gpu_support:
        _intercept(torch, "tensor", "new", "tensor")
        _intercept(torch, "as_tensor", "new", "tensor")
    if torch.version.cuda:
        guarded(_hook_cuda)(torch, guarded(stop_tracing), sample_memory)
    elif has_gpu_support:
        _intercept(torch, "_C._mps_deviceSynchronize", "synchronize", "synchronize")
    if has_gpu_support and hasattr(torch._C, "_accelerator_synchronizeDevice"):
        _intercept(torch, "_C._accelerator_synchronizeDevice", "synchronize", "synchronize")
    _when_imported("torch._dynamo", _hook_compiler)
    _when_imported("torch._inductor.codecache", _hook_compiled_graphs)
    for module, path in _SAVES:
        _when_imported(module, functools.partial(_time_as_save, path=path))
    for module, path, is_training in _EVALUATIONS:
        _when_imported(
            module, functools.partial(_time_as_evaluation, path=path, is_training=guarded(is_training, path))
        )


def remove() -> None:
    _probe.remove_intercepts()
    patch.while_recording.undo()
    patch.stop_waiting_for_compiler()


def _intercept(owner: Any, path: str, hook: str, call: str) -> None:
    try:
        function = operator.attrgetter(path)(owner)
        problem = None if _probe.intercept(getattr(function, "__func__", function), hook, call) else "cannot be hooked"
    except AttributeError:
        problem = "is not in this PyTorch"
    if problem:
        notes.HookFailed(hook=path, error=f"it {problem}").send()


def _when_imported(name: str, hook: Callable[[Any], None]) -> None:
    patch.while_recording.when_imported(name, guarded(hook, name))


def _hook_tensor_methods(torch: Any, methods: list[tuple[str, str, str]]) -> None:
    # A method of one tensor shares its C function with that of every other.
    tensor = torch.empty(0, device="cpu")
    for name, hook, call in methods:
        _intercept(super(torch.Tensor, tensor), name, hook, call)


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    """The probe takes these calls, so no Python runs in a step, and torch.compile finds nothing to trace."""


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    pass


def _hook_optimizers(torch: Any) -> None:
    module = sys.modules["torch.optim.optimizer"]
    # Through a partial, since Python 3.11 would call a bare function without its pointer.
    before, after = functools.partial(_before_step), functools.partial(_after_step)
    _intercept(before, "func", "step-begin", "step")
    _intercept(after, "func", "step-end", "step")
    patch.while_recording.on_undo(module.register_optimizer_step_pre_hook(before).remove)
    patch.while_recording.on_undo(module.register_optimizer_step_post_hook(after).remove)
    _when_imported("torch._dynamo", lambda dynamo: _hook_step_functions(torch.optim))


def _hook_scaler(torch: Any) -> None:
    """A step that the scaler skips is still a step, and the loss is the one before scaling."""
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

    def before_scale(args: Any, kwargs: Any) -> None:
        _probe.unscaled_loss(args[1] if len(args) > 1 else kwargs.get("outputs"))

    def before_step(args: Any, kwargs: Any) -> None:
        _probe.begin_scaled_step(args[1] if len(args) > 1 else kwargs.get("optimizer"))

    patch.while_recording.around(scaler, "scale", before_scale)
    patch.while_recording.around(scaler, "step", before_step, lambda _: _probe.end_scaled_step())


def _time_as_save(module: Any, path: str) -> None:
    patch.while_recording.around_if_present(module, path, lambda args, kwargs: _probe.enter("save"), _probe.leave)


def _time_as_evaluation(module: Any, path: str, is_training: Callable[[Any], bool]) -> None:
    def begin(args: Any, kwargs: Any) -> bool:
        during_training = is_training(args[0])
        if during_training:
            _probe.phase("evaluation", True)
        return during_training

    def end(begun: bool) -> None:
        if begun:
            _probe.phase("evaluation", False)

    patch.while_recording.around_if_present(module, path, begin, end)


def _hook_save(torch: Any) -> None:
    _time_as_save(torch.serialization, "save")
    patch.while_recording.set(torch, "save", torch.serialization.save)


def _hook_tracers(torch: Any) -> None:
    """Later releases have fewer of them."""
    for path in _TRACERS:
        with contextlib.suppress(AttributeError):
            operator.attrgetter(path)(torch._C)
            _intercept(torch._C, path, "trace", "compile")


def _hook_collectives(torch: Any, training_gpu: Callable[[], Any]) -> None:
    if not torch.distributed.is_available():
        return
    for path in collectives.BUILT_IN:
        with contextlib.suppress(AttributeError):
            function = operator.attrgetter(path)(torch._C._distributed_c10d)
            _probe.intercept(getattr(function, "__func__", function), "collective", "collective")
    waits = collectives.Waits(torch, training_gpu)
    _when_imported("torch.nn.parallel.distributed", waits.hook_ddp)
    for module, path in collectives.SHARDED_WAITS:
        _when_imported(module, functools.partial(waits.hook_sharded, path=path))


def _hook_cuda(torch: Any, stop_tracing: Callable[..., None], sample_memory: Callable[[], None]) -> None:
    _intercept(torch, "_C._cuda_synchronize", "synchronize", "synchronize")
    # PyTorch forgets its peak here, so ours is taken first.
    patch.while_recording.around(
        torch._C, "_cuda_resetPeakMemoryStats", lambda args, kwargs: _probe.call(sample_memory)
    )
    yields = [(torch.autograd.profiler, "_prepare_profiler"), (torch.autograd.profiler, "_enable_profiler")]
    for owner, name in yields:
        patch.while_recording.around(owner, name, lambda args, kwargs: _probe.call(stop_tracing))
    hook_cuda_graphs(torch.cuda.CUDAGraph, stop_tracing)


def has_instance(kind: type) -> bool:
    kinds = [kind, *kind.__subclasses__()]
    return any(issubclass(type(holder), kind) for holder in gc.get_referrers(*kinds))


def hook_cuda_graphs(graph: type, stop_tracing: Callable[..., None]) -> None:
    def before_capture(args: Any, kwargs: Any) -> None:
        _probe.call(stop_tracing, True)
        _probe.begin_capture(args[0])

    patch.while_recording.around(graph, "capture_begin", before_capture)
    patch.while_recording.around(graph, "capture_end", lambda args, kwargs: None, lambda _: _probe.end_capture())
    patch.while_recording.around(graph, "replay", lambda args, kwargs: _probe.begin_replay(args[0]), _probe.end_replay)


def _hook_compiler(dynamo: Any) -> None:
    convert_frame = sys.modules["torch._dynamo.convert_frame"]
    compile_frame = convert_frame._compile

    @functools.wraps(compile_frame)
    def timed(code: Any, *args: Any, **kwargs: Any) -> Any:
        token, start = _probe.enter("compile"), time.monotonic_ns()
        try:
            result = compile_frame(code, *args, **kwargs)
        except BaseException:
            _probe.hide_frame()
            raise
        finally:
            _probe.leave(token)
        if getattr(result, "guarded_code", result) is not None:
            describe.compilation(code, time.monotonic_ns() - start)
        return result

    patch.while_recording.set(convert_frame, "_compile", timed)


def _hook_step_functions(optimizers: Any) -> None:
    """For compiled steps, in which the optimizers' hooks do not run."""
    kinds: list[Any] = [value for value in vars(optimizers).values() if isinstance(value, type)]
    for step in (kind.step for kind in kinds if issubclass(kind, optimizers.Optimizer)):
        # The first optimizer of a class wraps its step in the function that calls the hooks. PyTorch 2.1's compiler
        # takes those wrappers off, and marks every step as wrapped.
        inner = getattr(step, "__wrapped__", step) if getattr(step, "hooked", False) else step
        _probe.intercept(inner, "step", "step")


def _hook_compiled_graphs(codecache: Any) -> None:
    owner = sys.modules.get("torch._inductor.output_code", codecache)
    _intercept(owner, "CompiledFxGraph.__call__", "graph", "forward")
