"""Lets a script that does not fit train at a smaller size, so that its losses can be compared.

Each call of a model is made in parts of its batch, and only the first part records gradients.
"""

import math
import os
import threading
from typing import Any

from torchpulse._guest import patch

_calls = threading.local()


def attach(torch: Any) -> None:
    from torchpulse._recipe.tensors import map_tensors, tensors_in

    parts = int(os.environ["TORCHPULSE_TRIAL_PARTS"])

    def joined(tensors: tuple[Any, ...], size: int, are_shares: bool) -> Any:
        if tensors[0].dim() == 0 and tensors[0].is_floating_point():
            return torch.stack(tensors).sum() / (1 if are_shares else len(tensors))
        return torch.cat(tensors) if tensors[0].shape[:1] == (size,) else tensors[0]

    def in_parts(original: Any, module: Any, args: Any, kwargs: Any) -> Any:
        batch = next((len(tensor) for tensor in tensors_in((args, kwargs)) if tensor.dim() > 0), 0)
        if batch < 2:
            return original(module, *args, **kwargs)
        size, outputs = math.ceil(batch / parts), []
        for start in range(0, batch, size):
            rows = slice(start, start + size)
            part = map_tensors(lambda it, rows=rows: it[rows] if it.shape[:1] == (batch,) else it, (args, kwargs))  # type: ignore[misc]
            with torch.set_grad_enabled(start == 0):
                outputs.append(original(module, *part[0], **part[1]))
        # The Trainer has each loss divided by the tokens of the whole step.
        are_shares = kwargs.get("num_items_in_batch") is not None
        results = (joined(tensors, size, are_shares) for tensors in zip(*map(tensors_in, outputs), strict=True))
        return map_tensors(lambda _: next(results), outputs[0])

    def call(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        is_outermost = not getattr(_calls, "inside", False) and torch._C._current_graph_task_id() < 0
        if not is_outermost or not torch.is_grad_enabled() or next(module.parameters(), None) is None:
            return original(module, *args, **kwargs)
        _calls.inside = True
        try:
            return in_parts(original, module, args, kwargs)
        finally:
            _calls.inside = False

    patch.permanent.wrap(torch.nn.Module, "__call__", call)
