"""What is remembered of the script's models and optimizers between looks. None of them is kept alive."""

from __future__ import annotations

import itertools
import sys
import weakref
from dataclasses import dataclass
from typing import Any

from torchpulse._guest import notes
from torchpulse._guest.user_code import Line
from torchpulse._recorder import contents
from torchpulse._recorder.learning.samples import Sample

_MOST_SUBJECTS = 256
_numbers = itertools.count(1)


def unwrapped(model: Any) -> Any:
    """The model inside DDP's or torch.compile's wrapper, whose own mode need not be the model's."""
    while type(model).__module__.startswith(("torch._dynamo", "torch.nn.parallel")):
        children = [child for _, child in model._modules.items()]
        if len(children) != 1:
            break
        model = children[0]
    return model


def weights_of(optimizer: Any) -> list[Any]:
    tensor_type = sys.modules["torch"].Tensor
    tensors = (tensor for group in groups_of(optimizer) for tensor in group.get("params", ()))
    return [tensor for tensor in tensors if issubclass(type(tensor), tensor_type)]


def groups_of(optimizer: Any) -> list[dict[str, Any]]:
    """Those of a wrapper, whose `param_groups` is a property, are its inner optimizer's."""
    for holder in (optimizer, contents.stored(optimizer, "optimizer")):
        groups = contents.stored(holder, "param_groups")
        if type(groups) is list:
            return [group for group in groups if type(group) is dict and type(group.get("params")) is list]
    return []


@dataclass
class Subject:
    target: weakref.ref[Any]
    number: int
    sample: Sample | None = None  # of its latest look, if the weights did not change in that
    # An optimizer's.
    made_at: Line | None = None
    # A model's.
    eval_at: Line | None = None
    eval_by_library: bool = False
    is_called: bool = False
    was_training: bool = False
    was_evaluated: bool = False

    def mark(self, what: str, line: Line | None) -> None:
        if line is not None:
            notes.Landmark(what=what, id=self.number).send(line)


class Subjects:
    """By address, since a hash or a comparison may be the script's code."""

    def __init__(self) -> None:
        self._known: dict[int, Subject] = {}

    def of(self, target: Any) -> Subject:
        subject = self._known.get(id(target))
        if subject is None or subject.target() is not target:
            self._known.pop(id(target), None)
            if len(self._known) >= _MOST_SUBJECTS:
                self._known = {id(target): subject for subject, target in self.living()[-_MOST_SUBJECTS // 2 :]}
            subject = self._known[id(target)] = Subject(weakref.ref(target), next(_numbers))
        return subject

    def living(self) -> list[tuple[Subject, Any]]:
        """Oldest first."""
        pairs = ((subject, subject.target()) for subject in list(self._known.values()))
        return [(subject, target) for subject, target in pairs if target is not None]
