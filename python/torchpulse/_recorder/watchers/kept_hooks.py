"""Finds the line that registers a hook in every step and never removes it."""

from __future__ import annotations

from collections import Counter
from types import ModuleType
from typing import Any

from torchpulse._guest import notes, patch, user_code
from torchpulse._guest.user_code import Line
from torchpulse._recorder.watchers.watcher import Watcher

_MOST_HANDLES = 4096  # in one look


class KeptHooks(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._patches = patch.Patches()
        self._handles: list[tuple[Any, Line]] = []  # a handle holds its table of hooks weakly
        self._next_id = 0

    def restart(self) -> None:
        self._next_id = self.torch.utils.hooks.RemovableHandle.next_id

    def begin_look(self) -> None:
        """Every kind of hook gets a handle, and those are numbered. Most scripts make none while they train."""
        handle = self.torch.utils.hooks.RemovableHandle
        before, self._next_id = self._next_id, handle.next_id
        if self._next_id > before:
            self._patches.around(handle, "__init__", self._before_handle)

    def end_look(self, steps: int) -> None:
        # The hooks on a step's own tensors go with them, so only the last step's are left.
        first_at = {line: handle for handle, line in reversed(self._handles)}
        kept = Counter(
            line for handle, line in self._handles if _is_registered(handle) and _is_registered(first_at[line])
        )
        self.detach()
        for line, hooks in kept.most_common(1):
            if 0 < steps <= hooks:
                notes.KeptHooks(hooks=hooks, steps=steps).send(line)

    def detach(self) -> None:
        self._patches.undo()
        self._handles.clear()

    def _before_handle(self, args: tuple[Any, ...], kwargs: object) -> None:
        line = user_code.user_line()
        if args and line is not None and len(self._handles) < _MOST_HANDLES:
            self._handles.append((args[0], line))


def _is_registered(handle: Any) -> bool:
    fields = vars(handle)
    return "hooks_dict_ref" in fields and fields.get("id") in (fields["hooks_dict_ref"]() or ())
