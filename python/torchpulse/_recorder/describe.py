"""Notes on what the script has set up. Each runs once or twice for an object, never in every step."""

from __future__ import annotations

import sys
import traceback
import weakref
from typing import Any

from torchpulse._guest import notes, user_code
from torchpulse._recorder import contents, loader_lines

_HELPERS = ("torch.nn.modules", "torchvision.transforms", "torchmetrics", "torchaudio.transforms", "kornia")


def _dtype_name(dtype: Any) -> str | None:
    return None if dtype is None else str(dtype).removeprefix("torch.")


def autocast_dtype(torch: Any, device_type: str) -> str | None:
    if hasattr(torch, "get_autocast_dtype"):
        known = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
        return _dtype_name(torch.get_autocast_dtype(device_type)) if known else None
    if device_type == "cuda" and torch.is_autocast_enabled():
        return _dtype_name(torch.get_autocast_gpu_dtype())
    if device_type == "cpu" and torch.is_autocast_cpu_enabled():
        return _dtype_name(torch.get_autocast_cpu_dtype())
    return None


def _uses_tf32(backend: Any, fallback: Any) -> bool:
    """From 2.9 there are two switches, and reading the old one raises once the new one has been set."""
    precision = getattr(backend, "fp32_precision", None) if backend is not None else None
    return precision == "tf32" if precision is not None else bool(fallback.allow_tf32)


def model(torch: Any, module: Any, number: int) -> tuple[notes.Model | None, Any]:
    """Its note, unless it is a loss function, metric or transform, and its device."""
    parts = contents.modules(module)
    parameters = contents.tensors(parts, "_parameters")
    if not parameters and all(type(part).__module__.startswith(_HELPERS) for part in parts):
        return None, None
    tensor = next(iter(parameters or contents.tensors(parts, "_buffers")), None)
    device_type = "cpu" if tensor is None else tensor.device.type
    inner = dict(module._modules.items()).get("_orig_mod", module)
    call = contents.stored(module, "_compiled_call_impl")  # a recipe's says whether it compiles
    lazy = torch.nn.parameter.UninitializedParameter
    note = notes.Model(
        id=2 * number + torch.is_grad_enabled(),
        class_=type(inner).__name__,
        parameters=sum(parameter.numel() for parameter in parameters if not issubclass(type(parameter), lazy)),
        dtype=None if tensor is None else _dtype_name(tensor.dtype),
        device=device_type,
        autocast=autocast_dtype(torch, device_type),
        compiled=inner is not module or getattr(call, "is_compiled", call is not None),
        training=module.training and torch.is_grad_enabled(),
        has_conv=any(issubclass(type(part), torch.nn.modules.conv._ConvNd) for part in parts),
        has_batch_norm=any(issubclass(type(part), torch.nn.modules.batchnorm._BatchNorm) for part in parts),
        has_time_first=any(contents.stored(part, "batch_first") is False for part in parts),
    )
    if device_type == "cuda":
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        has_new_switch = hasattr(cudnn, "conv")
        note.tf32_matmul = _uses_tf32(matmul if has_new_switch else None, matmul)
        note.tf32_conv = _uses_tf32(cudnn.conv if has_new_switch else None, cudnn)
    return note, None if tensor is None else tensor.device


def optimizer(optimizer: Any) -> None:
    groups = optimizer.param_groups
    tensors = sum(len(group["params"]) for group in groups)
    first = groups[0] if groups else {}
    wrapped = contents.stored(optimizer, "optimizer")
    name = type(optimizer if wrapped is None else wrapped).__name__
    note = notes.Optimizer(class_=name, tensors=tensors, fused=bool(first.get("fused")), foreach=first.get("foreach"))
    note.send(user_code.user_frame())


_loader_identities: dict[int, int] = {}
_loaders_at: dict[tuple[str, int, str], weakref.ref[Any]] = {}  # the latest, by its line and its dataset's class


def loader_again(changed: Any) -> None:
    """For a loader whose options have changed in the middle of a pass."""
    if id(changed) in _loader_identities:
        loader(changed, _loader_identities[id(changed)])


def loader(loader: Any, identity: int) -> None:
    frame = user_code.user_frame()
    dataset = type(loader.dataset).__name__
    is_new = id(loader) not in _loader_identities
    if is_new:
        weakref.finalize(loader, _loader_identities.pop, id(loader), None)
    _loader_identities[id(loader)] = identity
    place = (frame.f_code.co_filename, frame.f_lineno, dataset) if frame else ("", 0, dataset)
    earlier, _loaders_at[place] = _loaders_at.get(place), weakref.ref(loader)
    iterable = issubclass(type(loader.dataset), sys.modules["torch"].utils.data.IterableDataset)
    order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    notes.Loader(
        id=identity,
        batch_size=loader.batch_size or contents.stored(loader.batch_sampler, "batch_size"),
        num_workers=loader.num_workers,
        persistent_workers=loader.persistent_workers,
        pin_memory=loader.pin_memory,
        prefetch_factor=loader.prefetch_factor,
        start_method=start_method(loader.multiprocessing_context),
        made_anew=is_new and earlier is not None and earlier() is None,
        iterable=iterable,
        length=None if iterable else contents.length(order),
        dataset=dataset,
    ).send(frame)
    if loader.num_workers > 0:
        loader_lines.note(loader, identity)


def start_method(context: Any = None) -> str:
    """That of a loader's `multiprocessing_context`, or else the process's."""
    multiprocessing = sys.modules["multiprocessing"]
    # Asking for the default would fix it, and the script may still want to choose.
    method = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
    return str(method or multiprocessing.get_all_start_methods()[0])


def multiprocessing(torch: Any) -> None:
    notes.Multiprocessing(
        start_method=start_method(),
        sharing_strategy=torch.multiprocessing.get_sharing_strategy(),
        interactive="__file__" not in vars(sys.modules["__main__"]),
    ).send()


def framework() -> None:
    if name := running_framework():
        notes.Framework(name=name).send()


def running_framework() -> str | None:
    """By what is running the step, since a script may import a framework and not use it."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    if any(file.endswith("/transformers/trainer.py") for file in files):
        return "trainer"
    if any("/lightning/pytorch/" in file or "/pytorch_lightning/" in file for file in files):
        return "lightning"
    if any("/accelerate/optimizer.py" in file or "/accelerate/accelerator.py" in file for file in files):
        return "accelerate"
    return None


def compilation(code: Any, duration_ns: int) -> None:
    failed_guards = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {}).get(code)
    reason = failed_guards[-1] if failed_guards else None
    notes.Compile(duration_ns=duration_ns, reason=reason).send((code.co_filename, code.co_firstlineno, code.co_name))


def exception(error: BaseException) -> None:
    places = [
        (frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    users = [place for place in places if user_code.is_user_file(place[0])]
    notes.UncaughtException(
        type=type(error).__name__,
        message=str(error)[:2000],
        traceback="".join(traceback.format_exception(error)),
    ).send(users[-1] if users else None)
