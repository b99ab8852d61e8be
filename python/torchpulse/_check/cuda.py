"""Reports the user's calls of torch.cuda, and lets the script carry on past those that raise on a Mac.
Libraries get the real functions, which find no CUDA device, unless the script has already sent them to one."""

import os
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from torchpulse._check import calls, copies, guards, placement, trace_log
from torchpulse._check.mac import MEMORY_BYTES, Inert, constant, replace_class
from torchpulse._guest import patch

_CARD = SimpleNamespace(name="GPU", major=8, minor=0, total_memory=MEMORY_BYTES, multi_processor_count=10)
_RAISING = {
    "synchronize": copies.wait,
    "current_device": constant(0),
    "get_device_name": constant(_CARD.name),
    "get_device_capability": constant((_CARD.major, _CARD.minor)),
    "get_device_properties": constant(_CARD),
    "mem_get_info": constant((MEMORY_BYTES, MEMORY_BYTES)),
    "memory_summary": constant(""),
    "utilization": constant(0),
    "get_rng_state": lambda *_args, **_kwargs: torch.get_rng_state(),
    **dict.fromkeys(["current_stream", "default_stream", "stream"], Inert),
    **dict.fromkeys(["init", "set_device", "set_per_process_memory_fraction", "ipc_collect"], constant(None)),
    **dict.fromkeys(["reset_peak_memory_stats", "reset_max_memory_allocated"], constant(None)),
}
_RAISING_CLASSES = ["Event", "Stream", "CUDAGraph", "graph", "device"]
_SILENT = ["memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "memory_stats"]
_SILENT += ["empty_cache"]
_TENSOR_TYPES = ["Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"]


def _report(call: str, effect: str) -> None:
    trace_log.once("cuda", trace_log.here(), call=call, effect=effect)


def _intercept(owner: ModuleType, name: str, effect: str, stand_in: Callable | None = None) -> None:
    def intercepted(real: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if trace_log.called_by_user():
            _report(f"{owner.__name__}.{name}", effect)
        elif effect != "raises" or not trace_log.has_said("cuda", "places"):
            return real(*args, **kwargs)
        return (stand_in or real)(*args, **kwargs)

    patch.permanent.wrap(owner, name, intercepted)


def _intercept_class(name: str) -> None:
    def create(real: type, *args: Any, **kwargs: Any) -> Any:
        if not trace_log.called_by_user():
            return real(*args, **kwargs)
        _report(f"torch.cuda.{name}", "raises")
        return Inert()

    replace_class(torch.cuda, name, create)


def _intercept_tensor_type(name: str) -> None:
    def create(cls: type, *args: Any, **_kwargs: Any) -> torch.Tensor:
        _report(f"torch.cuda.{name}", "places")
        return getattr(torch, name)(*args).to(placement.GPU)

    patch.permanent.set(torch.cuda, name, type(name, (), {"__new__": create, "__module__": "torch.cuda"}))


def _intercept_default_tensor_type() -> None:
    def set_default_tensor_type(real: Callable, kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        if ".cuda." in name:
            _report("torch.set_default_tensor_type", "places")
            torch.set_default_device(placement.GPU)
        real(name.replace(".cuda.", "."))

    patch.permanent.wrap(torch, "set_default_tensor_type", set_default_tensor_type)


def _watch_mixed_precision() -> None:
    """Each of these classes ends by switching itself off, so what the user asked for is read from the arguments."""

    def watch(owner: Any, call: str, device_key: str | None, enabled_at: int) -> None:
        def init(real: Callable, self: Any, /, *args: Any, **kwargs: Any) -> None:
            device = "cuda" if device_key is None else args[0] if args else kwargs.get(device_key, "cuda")
            enabled = args[enabled_at] if len(args) > enabled_at else kwargs.get("enabled", True)
            if type(self) is owner and trace_log.called_by_user():
                if enabled and calls.device_type(device) == "cuda":
                    _report(call, "silent")
                elif not enabled and isinstance(self, torch.autocast):
                    guards.remember(self, call.replace('"cuda"', f'"{device}"'))
            real(self, *args, **kwargs)

        patch.permanent.wrap(owner, "__init__", init)

    watch(torch.autocast, 'torch.autocast("cuda")', "device_type", 2)
    watch(torch.cuda.amp.autocast, "torch.cuda.amp.autocast", None, 0)
    watch(torch.cuda.amp.GradScaler, "torch.cuda.amp.GradScaler", None, 4)
    if hasattr(torch.amp, "GradScaler"):
        watch(torch.amp.GradScaler, 'torch.amp.GradScaler("cuda")', "device", 5)


def _swap_argument(owner: Any, name: str, key: str, position: int, old: str, new: str) -> None:
    def swapped(real: Callable, /, *args: Any, **kwargs: Any) -> Any:
        if (args[position] if len(args) > position else kwargs.get(key)) == old:
            _report(f'{key}="{old}"', "raises")
            if key in kwargs:
                kwargs[key] = new
            else:
                args = (*args[:position], new, *args[position + 1 :])
            kwargs.pop("device_id", None)
        return real(*args, **kwargs)

    patch.permanent.wrap(owner, name, swapped)


def _watch_lightning(module: ModuleType) -> None:
    _swap_argument(module.Trainer, "__init__", "accelerator", 1, "cuda", "mps")


def stand_in() -> None:
    # A second pass says yes, to see what a script that knows only CUDA and the CPU would do with a GPU.
    has_cuda = os.environ.get("TORCHPULSE_CHECK_ASSUME_CUDA") == "1"
    _intercept(torch.cuda, "is_available", "asks", constant(has_cuda))
    _intercept(torch.cuda, "device_count", "asks", constant(int(has_cuda)))
    _intercept(torch.cuda, "is_bf16_supported", "none", constant(False))
    for name, replacement in _RAISING.items():
        _intercept(torch.cuda, name, "raises", replacement)
    for name in ("range_push", "range_pop", "mark", "range"):
        _intercept(torch.cuda.nvtx, name, "raises", Inert)
    for name in _SILENT:
        _intercept(torch.cuda, name, "silent")
    for name in _RAISING_CLASSES:
        _intercept_class(name)
    for name in _TENSOR_TYPES:
        _intercept_tensor_type(f"{name}Tensor")
    _intercept_default_tensor_type()
    _watch_mixed_precision()
    guards.watch()
    patch.permanent.set(torch.Tensor, "record_stream", lambda *_args: _report("Tensor.record_stream", "raises"))
    if torch.distributed.is_available():
        _swap_argument(torch.distributed, "init_process_group", "backend", 0, "nccl", "gloo")
    for package in ("lightning.pytorch", "pytorch_lightning"):
        patch.permanent.when_imported(package, _watch_lightning)
