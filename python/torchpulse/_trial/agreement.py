"""Runs each model on one of the script's own batches with the settings and without, and measures the difference."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from torchpulse import _probe
from torchpulse._guest import guard
from torchpulse._recipe import choice, models
from torchpulse._recipe.tensors import gradients_of, map_tensors, tensors_in
from torchpulse._recorder.describe import autocast_dtype

_MOST_MODELS = 4
_MOST_SPAN_BYTES = 64 << 20
_FEWEST_FOR_A_SPREAD = 8
_ROUNDING = 2.0**-8  # of bfloat16


@dataclass
class _Sample:
    module: Any
    arguments: Any
    untuned: Callable[..., Any]
    autocast: Any  # the script's own
    modes: list[bool]
    has_gradients: bool
    in_inference_mode: bool


def _span(tensor: Any) -> int | None:
    """The elements from its first to its last, if they are out of order and it is worth copying them all."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_contiguous():
        return None
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return span if span * tensor.element_size() <= max(4 * tensor.nbytes, _MOST_SPAN_BYTES) else None


def _copy(tensor: Any) -> Any:
    """It keeps strides such as those of `tokens[:, :-1]`. For others, the model would be compiled again."""
    copy = tensor.detach()
    if span := _span(tensor):
        copy = copy.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
    else:
        copy = copy.clone()
    return copy.requires_grad_(tensor.requires_grad)


def _shaken(tensor: Any) -> Any:
    if not tensor.is_floating_point():
        return tensor
    return (tensor.detach() * (1 + _ROUNDING * torch.randn_like(tensor))).requires_grad_(tensor.requires_grad)


def _norm(tensors: Iterator[Any]) -> float:
    return math.sqrt(sum(float(tensor.float().norm()) ** 2 for tensor in tensors))


def _ratio(error: float, size: float) -> float:
    """JSON has no word for what is not finite."""
    if not math.isfinite(size) or error == 0:
        return 0.0
    return min(error / size, 1e6) if size > 0 and math.isfinite(error) else 1e6


def output_error(own: list[Any], other: list[Any]) -> float:
    """Against how far the values differ from each other, since that is what the model has to say."""
    errors = [0.0]
    for first, second in zip(own, other, strict=True):
        finite = first.isfinite()
        first, second = first.float().where(finite, 0), second.float().where(finite, 0)
        spread = first - first.mean() if first.numel() >= _FEWEST_FOR_A_SPREAD else first
        errors.append(_ratio(_norm(iter([first - second])), _norm(iter([spread]))))
    return max(errors)


def _gradient_error(own: list[Any], other: list[Any]) -> float:
    pairs = [(first, second) for first, second in zip(own, other, strict=True) if first is not None]
    differences = (first if second is None else first - second for first, second in pairs)
    return _ratio(_norm(differences), _norm(first for first, _ in pairs))


class Agreement:
    def __init__(self) -> None:
        self._samples: dict[int, _Sample] = {}

    def collect(self, on: bool) -> None:
        """While on, the first training call of each model is kept, or its first of any kind if nothing trains."""
        if on:
            self._samples = {}
        models.on_tuned_call = self._keep if on else None

    def _keep(self, module: Any, args: Any, kwargs: Any, untuned: Callable[..., Any]) -> None:
        counts = torch.is_grad_enabled() or _probe.step_source() == "forward"
        if id(module) not in self._samples and len(self._samples) < _MOST_MODELS and counts:
            device = next(module.parameters()).device.type
            name = autocast_dtype(torch, device)
            with guard.muted():
                arguments = map_tensors(_copy, (args, kwargs))
            modes = [part.training for part in module.modules()]
            self._samples[id(module)] = _Sample(
                module,
                arguments,
                untuned,
                name and (device, getattr(torch, name)),
                modes,
                torch.is_grad_enabled(),
                torch.is_inference_mode_enabled(),
            )

    def measure(self) -> list[dict[str, Any]]:
        """A model that cannot be called again in this way is left out."""
        self.collect(False)
        found = []
        for sample in self._samples.values():
            with (
                contextlib.suppress(Exception),
                guard.muted(),
                torch.inference_mode(sample.in_inference_mode),
                torch.set_grad_enabled(sample.has_gradients),
            ):
                found.append(self._compare(sample))
        self._samples = {}
        return found

    def _compare(self, sample: _Sample) -> dict[str, Any]:
        module = sample.module
        modes = [part.training for part in module.modules()]
        buffers = [(buffer, buffer.detach().clone()) for buffer in module.buffers()]
        weights = [weight for weight in module.parameters() if weight.requires_grad]

        def run(call: Callable[..., Any], seed: int, change: Callable[[Any], Any] = _copy) -> tuple[Any, Any]:
            args, kwargs = map_tensors(change, sample.arguments)
            torch.manual_seed(seed)
            try:
                with torch.autocast(*sample.autocast) if sample.autocast else contextlib.nullcontext():
                    results = tensors_in(call(*args, **kwargs))
                if not sample.has_gradients:
                    if not results:
                        raise ValueError("nothing to compare")
                    return [one.clone() for one in results], []
                results = [one for one in results if one.requires_grad]
                torch.manual_seed(0)
                seeds = [torch.randn(one.shape, device=one.device).to(one.dtype) for one in results]
                found = gradients_of(results, seeds, weights)
                return [one.detach() for one in results], [None if one is None else one.clone() for one in found]
            finally:
                for buffer, old in buffers:
                    buffer.data.copy_(old)

        for part, mode in zip(module.modules(), sample.modes, strict=True):
            part.training = mode
        try:
            tuned = run(module, 1)
            with without_tf32():
                own = run(sample.untuned, 1)
                outputs, gradients = output_error(own[0], tuned[0]), _gradient_error(own[1], tuned[1])
                del tuned
                output_chance = output_error(own[0], run(sample.untuned, 2)[0])
                gradient_chance = _gradient_error(own[1], run(sample.untuned, 2, _shaken)[1])
        finally:
            for part, mode in zip(module.modules(), modes, strict=True):
                part.training = mode
        return {
            "model": type(module).__name__,
            "outputs": outputs,
            "gradients": gradients,
            "output_chance": output_chance,
            "gradient_chance": gradient_chance,
        }


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """It is the one setting of a model that is a global switch."""
    models.switch({})
    try:
        yield
    finally:
        models.switch(choice.now)
