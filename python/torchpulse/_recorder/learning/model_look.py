"""What becomes of one model during a look."""

from __future__ import annotations

from typing import Any

from torchpulse._guest import notes
from torchpulse._guest.user_code import user_line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.reading import Reader, gradient_of
from torchpulse._recorder.learning.samples import Sample
from torchpulse._recorder.learning.subjects import Subject
from torchpulse._recorder.learning.unlisted import unlisted_weights


def _drop_rate(torch: Any, layer: Any) -> object:
    kind = type(layer)
    if issubclass(kind, torch.nn.modules.dropout._DropoutNd):
        return contents.stored(layer, "p")
    if issubclass(kind, (torch.nn.RNNBase, torch.nn.MultiheadAttention)):
        return contents.stored(layer, "dropout")
    return None


class ModelLook:
    def __init__(self, torch: Any, reader: Reader, subject: Subject, model: Any, look: int) -> None:
        self.subject = subject
        self._torch, self._reader = torch, reader
        self._line = user_line()
        self._sample: Sample | None = None
        self._modes: set[bool] = set()  # of the calls with gradients since the last backward pass
        self._steps_with_training_call: set[int] = set()
        self._has_counted_layers = False
        self._with_gradient: dict[int, str] = {}
        self._unlisted: dict[str, list[set[int]]] = {}
        self.note = notes.ModelLook(
            look=look,
            id=subject.number,
            class_=type(model).__name__,
            steps=0,
            trainable=0,
            strays=0,
            passes=0,
            eval_passes=0,
            dropouts=0,
            norms=0,
            mixed_modes=False,
            training_calls=0,
            training_call_steps=0,
            was_training=False,
            was_evaluated=False,
        )

    def called(self, model: Any, gradients: bool, step: int) -> None:
        """After the call, by when lazy layers have their weights."""
        training = contents.stored(model, "training") is not False
        if gradients:
            self._modes.add(training)
        elif training:
            if not self.note.training_calls:
                self.subject.mark("no-grad-call", user_line())
            self.note.training_calls += 1
            self._steps_with_training_call.add(step)
        if gradients != training and not self._has_counted_layers:
            self._count_layers(model, training)

    def _count_layers(self, model: Any, training: bool) -> None:
        """A frozen part is meant to be in eval mode: layers count from the first that is trained."""
        self._has_counted_layers = True
        note, is_trained, batches = self.note, training, None
        for _, layer in contents.named_modules(model):
            has_trained_weights = any(tensor.requires_grad for tensor in contents.tensors([layer], "_parameters"))
            is_trained |= has_trained_weights
            rate = _drop_rate(self._torch, layer)
            drops = type(rate) is float and rate > 0
            is_norm = issubclass(type(layer), self._torch.nn.modules.batchnorm._BatchNorm)
            tracked = layer._buffers.get("num_batches_tracked") if is_norm else None
            if (drops or tracked is not None) and contents.stored(layer, "training") is not training:
                note.mixed_modes = True
            elif drops and is_trained:
                note.dropouts += 1
            elif tracked is not None and (training or has_trained_weights):
                note.norms += 1
                readable = self._reader.local(layer._buffers.get("running_mean")) is not None
                batches = tracked if readable and type(tracked) is self._torch.Tensor else batches
        if batches is not None and not training:
            note.fresh_norms = self._reader.read(batches) == 0

    def after_backward(self, model: Any) -> None:
        if not self._modes:
            return
        self.note.passes += 1
        self.note.eval_passes += True not in self._modes
        self._modes.clear()
        if self._sample is not None:
            return
        named = contents.named_tensors(model)
        weights = [tensor for _, tensor in named]
        self.note.trainable = sum(tensor.requires_grad for tensor in weights)
        self._with_gradient = {id(tensor): name for name, tensor in named if gradient_of(tensor) is not None}
        self._unlisted = unlisted_weights(self._torch, model, set(map(id, weights)))
        if self.subject.sample is not None:
            self.note.changed_before = self.subject.sample.change(weights).any
        self._sample = Sample(self._reader, weights)

    def close(self, weights: list[Any], in_optimizers: set[int]) -> None:
        note, subject = self.note, self.subject
        strays = [name for address, name in self._with_gradient.items() if address not in in_optimizers]
        note.strays, note.stray = len(strays), next(iter(strays), None)
        for name, items in self._unlisted.items():
            if (count := sum(item.isdisjoint(in_optimizers) for item in items)) > (note.unlisted or 0):
                note.unlisted, note.unlisted_in = count, name
        note.training_call_steps = len(self._steps_with_training_call)
        note.was_training, note.was_evaluated = subject.was_training, subject.was_evaluated
        if self._sample is not None:
            note.changed = self._sample.change(weights).any
            subject.sample = self._sample if note.changed is False else None
        if note.eval_passes:
            subject.mark("library-eval" if subject.eval_by_library else "eval", subject.eval_at)
        if note.passes or (note.training_calls and note.dropouts + note.norms):
            note.send(self._line)

    def trains_in_eval_mode(self) -> bool:
        note = self.note
        return bool(note.changed) and note.eval_passes == note.passes and note.dropouts + note.norms > 0
