"""Reports the shapes of a model's inputs in training, as MPS keeps a compiled graph for each."""

import torch

from torchpulse._check import placement, trace_log

# As many as src/check needs for its verdict.
_ENOUGH_SHAPES = 16
_MOST_CALLS = 256
_MOST_ORIGINS = 100_000

# The first line that made a tensor of each shape, which is where the batches can be padded.
_origins: dict[tuple[int, ...], trace_log.Place] = {}
_calls: dict[int, list[tuple]] = {}


def made(tensor: torch.Tensor, place: trace_log.Place) -> None:
    if len(_origins) < _MOST_ORIGINS and not tensor.is_nested:
        _origins.setdefault(tuple(tensor.size()), place)


def count() -> int:
    """It grows while new shapes appear, until there are enough."""
    return sum(len(set(shapes)) for shapes in _calls.values())


def fed(model: int, args: tuple) -> bool:
    """Whether these arguments, of the model or of a layer in it, held its input."""
    with torch._C.DisableTorchFunction():
        tensors = [tensor for tensor in placement.tensors_in(args) if placement.on_gpu(tensor) and not tensor.is_nested]
        shape = tuple(tensors[0].size()) if tensors else ()
    if not shape:
        return False
    shapes = _calls.setdefault(model, [])
    if torch.is_grad_enabled() and len(shapes) < _MOST_CALLS and len(set(shapes)) < _ENOUGH_SHAPES:
        shapes.append(shape)
        trace_log.write("shape", _origins.get(shape) or trace_log.here(), model=str(model), shape=shape)
    return True
