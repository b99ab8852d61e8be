"""Where a script calls the generate() of transformers, a trial's step is one such call, and its scores are compared."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch

from torchpulse import _probe
from torchpulse._guest import guard, patch
from torchpulse._guest.imports import after_import
from torchpulse._recipe import models
from torchpulse._trial.agreement import output_error, without_tf32

_MOST_TOKENS = 32  # whose scores are kept


class _Scores:
    """Keeps each token's scores. Given those of another call it passes these on, so that both go on with one text."""

    def __init__(self, other: list[Any] | None = None) -> None:
        self.kept: list[Any] = []
        self._other = other or []

    def __call__(self, ids: Any, scores: Any) -> Any:
        index = len(self.kept)
        if index < _MOST_TOKENS:
            self.kept.append(scores.clone())
        return self._other[index].clone() if index < len(self._other) else scores


class Generation:
    def __init__(self, on_first: Callable[[], None], on_request: Callable[[], None]) -> None:
        self._on_first, self._on_request = on_first, on_request
        self._call: tuple[Any, Any, Any, dict[str, Any]] | None = None  # the latest
        self._is_inside = False
        self.has_begun = False
        after_import(
            "transformers.generation.utils",
            lambda module: patch.permanent.wrap(module.GenerationMixin, "generate", self._generate),
        )

    def _generate(self, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        if self._is_inside or not is_main or _probe.step_source() not in ("none", "forward"):
            return original(model, *args, **kwargs)
        if not self.has_begun:
            self.has_begun = True
            self._on_first()
        self._is_inside = True
        try:
            output = original(model, *args, **kwargs)
        finally:
            self._is_inside = False
        self._call = (original, model, args, kwargs)
        _probe.call(self._on_request)
        return output

    def agreement(self) -> list[dict[str, Any]]:
        """Empty if the call cannot be made again, as with a cache that it has filled."""
        if self._call is None or any(self._call[3].get(name) is not None for name in ("past_key_values", "cache")):
            return []
        original, model, args, kwargs = self._call

        def scores(call: Callable[..., Any], other: list[Any] | None = None) -> list[Any]:
            from transformers import LogitsProcessorList

            ours = _Scores(other)
            processors = LogitsProcessorList([*(kwargs.get("logits_processor") or ()), ours])
            torch.manual_seed(0)
            call(model, *args, **(kwargs | {"logits_processor": processors, "streamer": None}))
            return ours.kept

        self._is_inside = True
        with contextlib.suppress(Exception), guard.muted():
            with without_tf32():
                own = scores(lambda *args, **kwargs: models.as_it_is(original, *args, **kwargs))
            error = output_error(own, scores(original, own))
            figures = {"outputs": error, "gradients": 0.0, "output_chance": 0.0, "gradient_chance": 0.0}
            return [{"model": type(model).__name__, **figures}] if own else []
        return []
