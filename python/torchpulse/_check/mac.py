"""Makes PyTorch answer as it does on a Mac with Apple Silicon, so scripts and libraries take their paths for one."""

import contextlib
import platform
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import checkpoint
from torch.utils._device import DeviceContext, _device_constructors

from torchpulse._check import calls, copies, generators, habits, operators, placement, trace_log, workers
from torchpulse._guest import main_guard, patch

MEMORY_BYTES = 16 << 30
# Some releases crash when they pop a mode that nothing else refers to.
_MAIN_THREAD_MODES = (calls.Calls(), operators.Operators())


class Inert(contextlib.nullcontext):
    """A stream, an event or a device guard."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Callable:
        # A time or a query must not be 0: scripts divide by one and wait for the other.
        return copies.wait if name == "synchronize" else constant(1.0 if name in ("elapsed_time", "query") else None)


def constant(value: object) -> Callable:
    return lambda *_args, **_kwargs: value


def _replace(owner: object, **replacements: Callable) -> None:
    """What this release lacks stays missing, as it would be on the Mac."""
    for name, replacement in replacements.items():
        if isinstance(getattr(owner, name, None), type):
            patch.permanent.set(owner, name, replacement)
        elif hasattr(owner, name):
            # A wrapper keeps the name and `__wrapped__`, by which torch._dynamo looks these functions up as it loads.
            patch.permanent.wrap(owner, name, _ignoring_original(replacement))


def _ignoring_original(replacement: Callable) -> Callable:
    return lambda _original, /, *args, **kwargs: replacement(*args, **kwargs)


def _is_available() -> bool:
    if trace_log.called_by_user():
        trace_log.once("asked_for_mps")
    return True


def _accelerator_memory(answer: Callable) -> Callable:
    def call(*_args: object, **_kwargs: object) -> object:
        if trace_log.called_by_user():
            habits.report("accelerator_memory")
        return answer()

    return call


def _answer_as_a_mac() -> None:
    yes, nothing, some_memory = constant(True), constant(None), constant(MEMORY_BYTES // 16)
    mps = constant(torch.device("mps"))
    shared: dict[str, Callable] = {
        "is_available": _is_available,
        "device_count": constant(1),
        "synchronize": copies.wait,
        "empty_cache": copies.wait,
        "get_rng_state": lambda *_args, **_kwargs: torch.get_rng_state(),
        "set_rng_state": lambda state, *_args, **_kwargs: torch.set_rng_state(state),
        "current_stream": Inert,
        "set_stream": nothing,
    }
    _replace(platform, processor=constant("arm"))
    _replace(torch._C, _get_accelerator=mps)
    _replace(torch.backends.mps, is_available=_is_available, is_built=yes)
    _replace(torch.backends.mps, is_macos_or_newer=yes, is_macos13_or_newer=yes)
    _replace(torch.backends.mps, get_name=constant("Apple GPU"), get_core_count=constant(10))
    _replace(torch.mps, **shared, Event=Inert, Stream=Inert, stream=Inert, set_per_process_memory_fraction=nothing)
    _replace(torch.mps, current_allocated_memory=some_memory, driver_allocated_memory=some_memory)
    _replace(torch.mps, recommended_max_memory=constant(MEMORY_BYTES))
    accelerator = getattr(torch, "accelerator", None)
    _replace(accelerator, **shared, current_accelerator=mps, current_device_index=constant(0), device_index=Inert)
    _replace(accelerator, set_device_index=nothing, reset_peak_memory_stats=_accelerator_memory(nothing))
    _replace(accelerator, empty_cache=_accelerator_memory(copies.wait), memory_stats=_accelerator_memory(constant({})))
    _replace(accelerator, get_memory_info=_accelerator_memory(constant((MEMORY_BYTES, MEMORY_BYTES))))
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"):
        _replace(accelerator, **{name: _accelerator_memory(some_memory)})


def replace_class(owner: Any, name: str, create: Callable) -> None:
    """Has `create(real, ...)` make the instances. Subclasses and isinstance go on as before."""
    real = getattr(owner, name)

    class LikeReal(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is stand_in else super().__instancecheck__(instance)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is stand_in else super().__subclasscheck__(other)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return create(real, *args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

    stand_in = LikeReal(name, (real,), {"__module__": owner.__name__})
    patch.permanent.set(owner, name, stand_in)


def _accept_gpu_objects() -> None:
    def generator(real: type, device: Any = "cpu") -> Any:
        on_gpu = calls.names_gpu(calls.device_type(device), 'torch.Generator(device="cuda")')
        return generators.GpuGenerator() if on_gpu else real()

    def stream_or_event(real: type, device: Any = "mps", **options: Any) -> Any:
        on_gpu = calls.names_gpu(calls.device_type(device or "mps"), f'torch.{real.__name__}(device="cuda")')
        return Inert() if on_gpu else real(device, **options)

    replace_class(torch, "Generator", generator)
    if hasattr(torch, "Event"):
        replace_class(torch, "Event", stream_or_event)
        replace_class(torch, "Stream", stream_or_event)


def _accept_gpu_checkpoints() -> None:
    def restore(storage: Any, location: str) -> Any:
        if not calls.names_gpu(calls.device_type(location), "torch.load of CUDA tensors"):
            return None
        placement.mark_storage(storage)
        return storage

    def tag(storage: Any) -> str | None:
        return str(placement.GPU) if placement.is_marked(storage) else None

    # Ahead of PyTorch's own devices, whose priorities start at 10.
    torch.serialization.register_package(1, tag, restore)


def _accept_a_default_device() -> None:
    def construct(context: Any, func: Callable, _types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func not in _device_constructors() or kwargs.get("device") is not None:
            return func(*args, **kwargs)
        if context._torchpulse_guarded and workers.ignores_guarded_settings():
            return func(*args, **kwargs)
        kwargs = {**kwargs, "device": context.device}
        # This mode may lie above ours or beneath it.
        is_above = any(isinstance(mode, calls.Calls) for mode in torch.overrides._get_current_function_mode_stack())
        with generators.following_default_device(None if trace_log.called_by_user() else context._torchpulse_place):
            return func(*args, **kwargs) if is_above else calls.handle(func, args, kwargs)

    def init(real_init: Callable, context: Any, device: Any) -> None:
        on_gpu = calls.names_gpu(calls.device_type(device), '"cuda" as the default device')
        real_init(context, placement.GPU if on_gpu else device)
        context._torchpulse_place = trace_log.here()
        context._torchpulse_guarded = on_gpu and not main_guard.is_missing()

    patch.permanent.wrap(DeviceContext, "__init__", init)
    patch.permanent.set(DeviceContext, "__torch_function__", construct)


def _group_by_pretended_device() -> None:
    """Optimizers and gradient clipping choose their operators by the devices of these groups."""

    def group(real: Callable, *args: Any) -> dict:
        return {(lists[0][0].device, dtype): (lists, order) for (_, dtype), (lists, order) in real(*args).items()}

    patch.permanent.wrap(torch._C, "_group_tensors_by_device_and_dtype", group)


def _accept_recomputation() -> None:
    """It compares devices, and would see the real one in the forward pass and the pretended one in the backward."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    patch.permanent.set(checkpoint, "_allowed_determinism_checks_to_fns", {**checks, "default": checks["none"]})


def _never_compile() -> None:
    """Compiled code would hide its operators."""

    def compile(real: Callable, /, model: Any = None, **options: Any) -> Any:
        if not options.get("disable"):
            trace_log.once("compile", trace_log.here(), backend=str(options.get("backend", "inductor")))
        return real(model, **{**options, "disable": True})

    patch.permanent.wrap(torch, "compile", compile)


class _Engine:
    """PyTorch switches a function mode off inside backward(), but hooks and recomputed layers still name devices."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with calls.Calls(), placement.calling("backward"):
            return self._real.run_backward(*args, **kwargs)


def _enter_modes_in_new_threads() -> None:
    def with_modes(bootstrap: Callable, thread: threading.Thread) -> None:
        with calls.Calls(), operators.Operators():
            bootstrap(thread)

    patch.permanent.wrap(threading.Thread, "_bootstrap_inner", with_modes)


def pretend() -> None:
    _answer_as_a_mac()
    _accept_gpu_objects()
    _accept_gpu_checkpoints()
    _accept_a_default_device()
    _group_by_pretended_device()
    _accept_recomputation()
    workers.watch()
    _never_compile()
    patch.permanent.set(
        torch.autograd.Variable, "_execution_engine", _Engine(torch.autograd.Variable._execution_engine)
    )
    for mode in _MAIN_THREAD_MODES:
        mode.__enter__()
    _enter_modes_in_new_threads()
