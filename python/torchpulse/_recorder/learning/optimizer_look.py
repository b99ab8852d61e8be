"""What one optimizer does during a look."""

from __future__ import annotations

import math
from typing import Any

from torchpulse._guest import notes
from torchpulse._guest.user_code import user_line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.reading import Reader, gradient_of
from torchpulse._recorder.learning.samples import Sample, spread
from torchpulse._recorder.learning.subjects import Subject, groups_of, weights_of

_MOST_NORMS = 4
_READ_FOR_ZEROS = 4

# For each tensor with a gradient, which tensor that is and how often PyTorch has written to it.
_Marks = dict[int, tuple[int, int]]


def rate_of(optimizer: Any, reader: Reader | None = None) -> float | None:
    """The largest among its groups. Only a reader can tell one that is kept in a tensor."""
    rates = []
    for group in groups_of(optimizer):
        rate: Any = group.get("lr")
        if issubclass(type(rate), float) or type(rate) is int:
            rates.append(float(rate))
        elif reader is not None:
            rates += reader.window(rate)[:1]
    return max(rates, default=None)


def _marks(weights: list[Any]) -> _Marks:
    gradients = ((index, gradient_of(tensor)) for index, tensor in enumerate(weights))
    return {
        index: (id(gradient), 0 if gradient.is_inference() else gradient._version)
        for index, gradient in gradients
        if gradient is not None
    }


def _is_sharded(tensor: Any) -> bool:
    flags = (contents.stored(tensor, name) for name in ("_is_flat_param", "_fsdp_flattened"))
    return type(tensor).__name__ == "DTensor" or any(flag is True for flag in flags)


class StaleGradients:
    """Follows the gradients that an update leaves: are they still there, untouched, whenever a backward pass begins?"""

    def __init__(self, weights: list[Any]) -> None:
        self._untouched = _marks(weights)
        self._added_to: set[int] = set()

    def before_backward(self, reader: Reader, weights: list[Any]) -> None:
        now = _marks(weights) if self._untouched else {}
        kept = [index for index, mark in self._untouched.items() if now.get(index) == mark]
        # `grad.data.zero_()` does not count as a write.
        if not any(any(reader.window(weights[index].grad)) for index in spread(kept, _READ_FOR_ZEROS)):
            kept = []
        self._untouched = {index: now[index] for index in kept}

    def after_backward(self, now: _Marks) -> None:
        self._added_to.update(index for index, mark in self._untouched.items() if now.get(index) != mark)
        self._untouched = {index: now[index] for index in self._untouched if index in now}

    def count(self, now: _Marks) -> int:
        """At the next update. Clipping may have written to a gradient since, but it is still the same tensor."""
        same = (index for index, mark in self._untouched.items() if index in now and now[index][0] == mark[0])
        return len(self._added_to.intersection(same))


class OptimizerLook:
    def __init__(self, reader: Reader, subject: Subject, optimizer: Any, look: int) -> None:
        self.subject = subject
        self._reader = reader
        self._line = user_line()
        self._sample: Sample | None = None
        self._stale: StaleGradients | None = None
        self._with_gradient: set[int] = set()
        self._norms_taken = 0
        self._needs_norm = False
        weights = weights_of(optimizer)
        self.is_sharded = any(map(_is_sharded, weights))
        self.note = notes.UpdateLook(
            look=look,
            id=subject.number,
            class_=type(optimizer).__name__,
            steps=0,
            updates=0,
            backwards=0,
            tensors=len(weights),
            trainable=sum(tensor.requires_grad for tensor in weights),
            reached=0,
            with_gradient=0,
            unused=0,
            first_rate=rate_of(optimizer, reader),
            scaled=False,
            intervals=0,
            stale_intervals=0,
            stale_tensors=0,
        )
        if subject.sample is not None:
            self.note.changed_before = subject.sample.change(weights).any

    def before_update(self, optimizer: Any, scaled: bool, follows_backward: bool) -> None:
        """A backward pass may still come, in a closure."""
        weights = weights_of(optimizer)
        self.note.updates += 1
        self.note.scaled |= scaled
        self.note.last_rate = rate_of(optimizer, self._reader)
        if self._sample is None:
            self._sample = Sample(self._reader, weights, with_gradients=True)
        healthy = self.note.gradient_finite and self.note.gradient_norm
        self._needs_norm = not healthy and self._norms_taken < _MOST_NORMS
        if follows_backward:
            self._end_interval(weights)
            if not scaled:
                self._take_norm(weights)

    def before_inner_update(self, optimizer: Any) -> None:
        """A scaler has unscaled the gradients by now, unless it leaves that to a fused optimizer."""
        if self.note.scaled and contents.stored(optimizer, "grad_scale") is None:
            self._take_norm(weights_of(optimizer))

    def after_update(self, optimizer: Any, had_closure: bool) -> None:
        """Some optimizers write to the gradients, so their norm is taken here only if it could not be before."""
        weights = weights_of(optimizer)
        if had_closure:
            self._end_interval(weights)
        self._take_norm(weights)
        self._stale = StaleGradients(weights)

    def before_backward(self, optimizer: Any) -> None:
        if self._stale is not None:
            self._stale.before_backward(self._reader, weights_of(optimizer))

    def after_backward(self, optimizer: Any) -> None:
        marks = _marks(weights_of(optimizer))
        self.note.reached = max(self.note.reached, len(marks))
        if self._stale is not None:
            self._stale.after_backward(marks)

    def _end_interval(self, weights: list[Any]) -> None:
        marks = _marks(weights)
        self._with_gradient.update(marks)
        if self._stale is not None:
            stale = self._stale.count(marks)
            self.note.intervals += 1
            self.note.stale_intervals += stale > 0
            self.note.stale_tensors = max(self.note.stale_tensors, stale)
            self._stale = None

    def _take_norm(self, weights: list[Any]) -> None:
        gradients = {index: gradient_of(tensor) for index, tensor in enumerate(weights)} if self._needs_norm else {}
        gradients = {index: gradient for index, gradient in gradients.items() if gradient is not None}
        if not gradients:
            return
        self._with_gradient.update(gradients)
        self._needs_norm = False
        self._norms_taken += 1
        norms = self._reader.norms(list(gradients.values()))
        # One that cannot be read, such as a complex one, might be the only one that is not 0.
        known = [norm for norm in norms if norm is not None]
        if known and (any(known) or len(known) == len(norms)):
            self.note.gradient_norm = math.hypot(*known)
            self.note.gradient_finite = math.isfinite(self.note.gradient_norm)

    def close(self, optimizer: Any, in_models: set[int] | None) -> None:
        """`in_models` has the addresses of the weights of all models that were called, if those are known."""
        weights, note = weights_of(optimizer), self.note
        note.with_gradient = len(self._with_gradient)
        if in_models is not None:
            without = (tensor for index, tensor in enumerate(weights) if index not in self._with_gradient)
            note.unused = sum(tensor.requires_grad and id(tensor) not in in_models for tensor in without)
        if self._sample is not None:
            note.changed, note.changed_share, note.dtype = self._sample.change(weights)
        self.subject.sample = self._sample if note.changed is False else None
        if note.unused or not note.changed:
            self.subject.mark("optimizer-made", self.subject.made_at)
        note.send(self._line)

    def is_in_doubt(self) -> bool:
        note = self.note
        is_sluggish = note.changed_share is not None and note.changed_share < 0.25
        return note.changed is False or note.gradient_norm == 0 or is_sluggish or note.stale_intervals > 0
