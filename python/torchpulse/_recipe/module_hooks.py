"""Notices hooks that the script adds to a model after its first call."""

from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

_KINDS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class ModuleHooks:
    def __init__(self, model: Any) -> None:
        self._scan(model)
        self._first = self._present

    def refresh(self, model: Any) -> bool:
        """Whether one of the first hooks has gone since the last call."""
        # Each new hook of any kind takes a handle, so a model is searched only when there may be something to find.
        if self._handles == RemovableHandle.next_id and self._counts == list(map(len, self._tables)):
            return False
        self._scan(model)
        has_lost = not self._first <= self._present
        self._first &= self._present
        return has_lost

    def has_late_ones(self) -> bool:
        return len(self._present) > len(self._first)

    def _scan(self, model: Any) -> None:
        tables = [vars(part).get(kind) for part in model.modules() for kind in _KINDS]
        tables += [getattr(torch.nn.modules.module, f"_global{kind}", None) for kind in _KINDS]
        self._tables = [table for table in tables if table]
        self._counts = list(map(len, self._tables))
        self._handles = RemovableHandle.next_id
        # By its code, so that a hook that is put on anew for each step stays the same one.
        self._present = frozenset(
            (id(table), position, getattr(hook, "__code__", type(hook)))
            for table in self._tables
            for position, hook in enumerate(table.values())
            if not str(getattr(hook, "__module__", "")).startswith("torchpulse.")
        )
