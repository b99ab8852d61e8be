"""The account of memory after it has run out. The traceback's frames still hold their tensors then."""

from __future__ import annotations

import traceback
from types import FrameType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._recorder import contents


def may_be_one(error: BaseException) -> bool:
    """src/knowledge/shortage.h decides."""
    text = f"{type(error).__name__} {error}".lower()
    return any(word in text for word in ("memory", "alloc", "buffer size"))


def _stage(frames: list[FrameType], modules: list[Any]) -> str:
    files = [frame.f_code.co_filename for frame in frames]
    if any(frame.f_code.co_name == "backward" and "/torch/" in frame.f_code.co_filename for frame in frames):
        return "backward"
    return "forward" if modules else "update" if any("/torch/optim/" in file for file in files) else "other"


def _share_reached(modules: list[Any]) -> float | None:
    """Layers mostly run in the order in which they were registered. The failing one counts as half done."""
    layers = [layer for _, layer in contents.named_modules(modules[0]) if not layer._modules]
    inner = {id(layer) for layer in contents.modules(modules[-1])}
    places = [index for index, layer in enumerate(layers) if id(layer) in inner]
    return (places[0] + len(places) / 2) / len(layers) if places else None


def note(torch: Any, error: BaseException, account: notes.MemoryAccount, peak: int, besides: int | None) -> None:
    """`peak` is all that was in use, and `besides` what was so between steps, apart from what `account` has."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "_call_impl")
    modules = [module for module in callers if issubclass(type(module), torch.nn.Module)]
    rest = max(peak - account.weights_bytes - account.gradients_bytes - account.optimizer_bytes, 0)
    account.other_bytes = rest if besides is None else min(besides, rest)
    account.activations_bytes = rest - account.other_bytes
    account.failed_in = _stage(frames, modules)
    if account.failed_in == "forward" and contents.tensors(contents.modules(modules[0]), "_parameters"):
        account.forward_share = _share_reached(modules)
    calls, fewest_unusual, training_mode, batch_size = _probe.graph_streak()
    account.batch_size = batch_size or None
    if calls >= fewest_unusual or (calls > 0 and not training_mode):
        account.open_calls, account.training_mode = calls, bool(training_mode)
    account.send()
