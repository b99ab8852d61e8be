"""Looks for where a loss that is not finite came from: the batch, the weights, or a function in its graph."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes, user_code
from torchpulse._recorder import contents
from torchpulse._recorder.learning.reading import Reader, dtype_name, tensors_in
from torchpulse._recorder.source_search import matching_lines
from torchpulse._recorder.watchers.variables import local_variables

_MOST_NODES = 50_000
_MOST_CANDIDATES = 16
# Functions whose value or gradient is infinite at the edge of their domain, by autograd's name for them.
_STEEP = {
    f"{name.capitalize()}Backward0": name
    for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "acos", "asin", "atanh", "atan2")
}


def _graph_of(loss: Any) -> tuple[list[Any], str | None]:
    """Its weights, and the steep function nearest to the loss. No saved tensor is touched: that may run hooks."""
    weights, steep = [], None
    pending = deque([] if loss.grad_fn is None else [loss.grad_fn])
    seen = set(pending)
    while pending and len(seen) < _MOST_NODES:
        node = pending.popleft()
        kind = type(node).__name__
        if kind == "AccumulateGrad":
            weights.append(node.variable)
        is_root = kind == "PowBackward0" and type(node._saved_exponent) is float and node._saved_exponent < 1
        steep = steep or ("pow" if is_root else _STEEP.get(kind))
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)
    return weights, steep


def _frames() -> Iterator[FrameType]:
    """The script's and its framework's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if _probe.file_kind(frame.f_code.co_filename) > 0:
            yield frame
        frame = frame.f_back


def _batch_candidates(torch: Any, size: int, inputs: list[int]) -> list[tuple[str, Any]]:
    """The variables that the model was given, and then others outside the graph with a row for each sample."""
    found: dict[int, tuple[str, Any]] = {}
    for frame in _frames():
        variables = local_variables(frame)
        if user_code.is_user_file(frame.f_code.co_filename):
            variables += list(frame.f_globals.items())
        for variable, value in variables:
            for name, tensor in tensors_in(torch, value, variable, depth=2):
                if type(tensor) is not torch.Tensor or tensor.requires_grad or tensor.is_nested:
                    continue
                if id(tensor) in inputs or tensor.shape[:1] == (size,):
                    found.setdefault(id(tensor), (name, tensor))
    return sorted(found.values(), key=lambda pair: id(pair[1]) not in inputs)[:_MOST_CANDIDATES]


def _source_files(models: list[Any]) -> list[str]:
    kinds = {type(layer) for model in models for layer in contents.modules(model)}
    files = [frame.f_code.co_filename for frame in _frames()]
    files += [contents.stored(sys.modules.get(kind.__module__), "__file__") for kind in kinds]
    return [file for file in files if type(file) is str and user_code.is_user_file(file)]


def examine(torch: Any, reader: Reader, loss: Any, batch: tuple[int, tuple[int, ...], bool], models: list[Any]) -> None:
    """`models` are those that have been trained, the latest last."""
    size, addresses, updated = batch
    inputs = [address for address in addresses if address]
    note = notes.BadLoss(updated=updated)

    candidates = _batch_candidates(torch, size, inputs)
    for name, tensor in candidates:
        # An input after the first may be a mask of -inf.
        if reader.fault(tensor, masks=[id(tensor)] != inputs[:1]):
            note.variable, note.variable_is_input = name, id(tensor) in inputs
            break
    if inputs and {id(tensor) for _, tensor in candidates}.issuperset(inputs):
        note.batch_finite = not note.variable_is_input

    weights, note.suspect = _graph_of(loss)
    named = [pair for model in models for pair in contents.named_tensors(model)]
    if weights:
        places = {id(tensor): (place, name) for place, (name, tensor) in enumerate(named)}
        weights.sort(key=lambda tensor: places.get(id(tensor), (len(named), "")))
        named = [(places.get(id(tensor), (0, ""))[1], tensor) for tensor in weights]
    if readable := [pair for pair in named if reader.local(pair[1]) is not None]:
        faulty = reader.first_faulty(readable)
        note.weights_finite, note.weight, note.dtype = faulty is None, faulty or None, dtype_name(readable[0][1])

    pattern = r"\bpow\(|\*\*\s*\(?(-|0?\.)" if note.suspect == "pow" else rf"(?<!math\.)(?<!np\.)\b{note.suspect}\("
    lines = matching_lines(pattern, _source_files(models)) if note.suspect else []
    note.send(lines[0] if len(lines) == 1 else None)
