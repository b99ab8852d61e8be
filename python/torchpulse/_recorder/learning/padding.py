"""Counts the real tokens of a model's input: by a mask that it or a layer is given, or else by a padding index."""

from __future__ import annotations

from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes
from torchpulse._guest.user_code import user_line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.observer import LAYERS, MODELS
from torchpulse._recorder.learning.reading import Reader, tensors_in

_MOST_IN_A_LOOK = 8
_CHANCES = 3
_FREE_COUNTS, _MOST_COUNTS = 60, 480  # a run keeps 500 notes of a kind


class Padding:
    def __init__(self, torch: Any, reader: Reader) -> None:
        self._torch, self._reader = torch, reader
        self._left = self._counts = self._ticks = 0
        self._chances = 0  # steps that may yet be watched in vain
        self._sees_layers = self._is_packed = False
        self._inputs: Any = None  # of the call that has not been counted yet
        self._padding_index: int | None = None

    def begin_look(self) -> None:
        self._left = min(_MOST_IN_A_LOOK, _MOST_COUNTS - self._counts)

    def wants_a_step(self) -> bool:
        """On the CPU a count needs no wait, so one is taken now and then between looks too, ever more rarely."""
        self._ticks += 1
        is_due = self._chances > 0 and self._ticks >= 4 ** (self._counts // _FREE_COUNTS)
        if is_due:
            self._ticks, self._chances = 0, self._chances - 1
            self.begin_look()
        return is_due

    def enter(self, model: Any, inputs: Any) -> None:
        self._inputs = None
        if self._left <= 0 or (not self._torch.is_grad_enabled() and _probe.step_source() not in ("none", "forward")):
            return
        self._inputs = inputs
        for name, tensor in tensors_in(self._torch, inputs):
            if name.endswith("['attention_mask']"):
                self.mask(tensor, "attention_mask")
        nn, parts = self._torch.nn, contents.modules(model)
        indices = {contents.stored(part, "padding_idx") for part in parts if issubclass(type(part), nn.Embedding)}
        indices.discard(None)
        self._padding_index = indices.pop() if len(indices) == 1 else None
        telling = nn.RNNBase if self._inputs is None else (nn.RNNBase, nn.MultiheadAttention)
        self._sees_layers = any(issubclass(type(part), telling) for part in parts)
        if self._sees_layers:
            _probe.observe(LAYERS)

    def enter_layer(self, inputs: Any) -> None:
        self._is_packed |= bool(inputs) and type(inputs[0]) is self._torch.nn.utils.rnn.PackedSequence

    def mask(self, mask: Any, name: str) -> None:
        """Hugging Face's has 0 for padding, and PyTorch's for the rest."""
        if self._inputs is None or not self._reader.is_matrix(mask):
            return
        if name == "attention_mask":
            self._count(mask.ne(0), name)
        else:
            self._count(mask.eq(0), "key_padding_mask")

    def leave(self) -> None:
        if self._sees_layers:
            self._sees_layers = False
            _probe.observe(MODELS)
        if self._inputs is not None and type(self._padding_index) is int:
            tensors = (tensor for _, tensor in tensors_in(self._torch, self._inputs) if self._reader.is_matrix(tensor))
            ids = next((its for its in tensors if its.dtype in (self._torch.int32, self._torch.int64)), None)
            if ids is not None:
                self._count_ids(ids.ne(self._padding_index))
        self._inputs = None

    def _count_ids(self, real: Any) -> None:
        """Padding lies at one end of each text. An index that is scattered stands for something else."""
        for time_first, rows in enumerate((real, real.t())):
            if not self._reader.read(rows[:, 1:].ne(rows[:, :-1]).sum(1).gt(1).any()):
                self._count(rows, "padding_idx", bool(time_first))
                return

    def _count(self, real: Any, source: str, time_first: bool = False) -> None:
        lengths = self._reader.read(real.sum(1))
        self._inputs, self._chances = None, _CHANCES if real.device.type == "cpu" else 0
        self._left -= 1
        self._counts += 1
        notes.Padding(
            rows=len(lengths),
            width=real.shape[1],
            tokens=sum(lengths),
            longest=max(lengths),
            squares=sum(length * length for length in lengths),
            source=source,
            time_first=time_first,
            packed=self._is_packed,
        ).send(user_line())
