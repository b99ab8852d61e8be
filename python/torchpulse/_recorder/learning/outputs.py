"""Checks a few of the models' outputs in a look. After one that is not finite, it checks the next call's layers."""

from __future__ import annotations

from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._guest.user_code import Line, user_line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.observer import LAYERS, MODELS
from torchpulse._recorder.learning.reading import Reader, dtype_name, tensors_in

_MOST_TENSORS = 4  # of one output
_MOST_ELEMENTS = 1 << 22
_MOST_CALLS = 3  # of a model whose output is not finite


class Outputs:
    def __init__(self, torch: Any, reader: Reader) -> None:
        self._torch, self._reader = torch, reader
        self._checked: set[tuple[int, bool]] = set()
        # Of the first model with such an output. Those that it feeds only pass the values on.
        self._model: tuple[int, bool] | None = None
        self._note: notes.BadOutput | None = None
        self._line: Line | None = None
        self._names: dict[int, str] = {}  # of its layers, while they are checked

    def _fault(self, value: Any) -> tuple[str, Any] | None:
        tensors = [tensor for _, tensor in tensors_in(self._torch, value)][:_MOST_TENSORS]
        faults = ((self._reader.fault(tensor, _MOST_ELEMENTS), tensor) for tensor in tensors)
        return next(((fault, tensor) for fault, tensor in faults if fault), None)

    def enter(self, model: Any, inputs: Any) -> None:
        note, key = self._note, (id(model), self._torch.is_grad_enabled())
        if note is None or key != self._model or note.calls >= _MOST_CALLS or note.layer is not None:
            return
        note.input_finite = self._fault(inputs) is None
        self._names = {id(layer): name for name, layer in contents.named_modules(model)}
        _probe.observe(LAYERS)

    def leave_layer(self, layer: Any, output: Any) -> None:
        note = self._note
        if note is not None and id(layer) in self._names and (found := self._fault(output)):
            note.layer, note.layer_class, note.dtype = (
                self._names[id(layer)],
                type(layer).__name__,
                dtype_name(found[1]),
            )
            self._leave_layers()

    def _leave_layers(self) -> None:
        if self._names:
            self._names = {}
            _probe.observe(MODELS)

    def leave(self, model: Any, output: Any) -> None:
        self._leave_layers()
        note, key = self._note, (id(model), self._torch.is_grad_enabled())
        if note is not None:
            if key == self._model and note.calls < _MOST_CALLS:
                note.calls += 1
                if self._fault(output):
                    note.bad_calls += 1
                else:
                    note.layer = note.layer_class = note.input_finite = None
                note.send(self._line)
        elif key not in self._checked:
            self._checked.add(key)
            if found := self._fault(output):
                self._begin(model, key, *found)

    def _begin(self, model: Any, key: tuple[int, bool], fault: str, tensor: Any) -> None:
        state = contents.named_tensors(model) + contents.named_tensors(model, "_buffers")
        self._model, self._line = key, user_line()
        self._note = notes.BadOutput(
            class_=type(model).__name__,
            nan=fault == "nan",
            gradients=key[1],
            calls=1,
            bad_calls=1,
            weight=self._reader.first_faulty(state),
            dtype=dtype_name(tensor),
        )
        self._note.send(self._line)
