"""Finds each operator that MPS runs on the CPU.

PyTorch warns of the first one only, unless it is told to warn always. So in a close look it is told that, while
 a warning filter counts and swallows the warnings that the script would not otherwise have had.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes, user_code
from torchpulse._recorder.watchers.watcher import Watcher

_FALLBACK = re.compile(r"The operator '([^']+)' is not currently supported on the MPS backend")
_FROM_CPP = "(Triggered internally at"

_Place = tuple[str, int, str]


class _Matcher:
    """Stands where a warning filter has its regular expression."""

    pattern = _FALLBACK.pattern  # some libraries copy the filters by this attribute

    def __init__(self, match: Callable[[str], bool]) -> None:
        self.match = match


def _shown_fallbacks() -> Iterator[tuple[dict[Any, Any], tuple[str, type, int], dict[str, Any]]]:
    """Python's record of each such warning that it has shown: the registry, its key, and the module's variables."""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        variables = object.__getattribute__(module, "__dict__")  # a lazy module must stay unloaded
        registry = variables.get("__warningregistry__", {})
        for key in list(registry):
            if isinstance(key, tuple) and _FALLBACK.match(key[0]):
                yield registry, key, variables


class Fallbacks(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._counted: set[str] = set()
        self._calls: Counter[str] = Counter()
        self._places: dict[str, _Place | None] = {}
        self._undo: list[Callable[[], object]] = []

    def finish(self) -> None:
        self.end_look(_probe.steps_in_look())
        for _, (text, _, line), variables in _shown_fallbacks():
            file = variables.get("__file__") or ""
            place = (file, line, "") if file and user_code.is_user_file(file) else None
            self._places.setdefault(text.split("'")[1], place)
        for operator, place in self._places.items():
            if operator not in self._counted:
                notes.CpuFallback(op=operator).send(place)

    def detach(self) -> None:
        while self._undo:
            self._undo.pop()()

    def begin_look(self) -> None:
        if not self.torch.backends.mps.is_built() or self.torch.is_warn_always_enabled():
            return
        # A warning that was shown at a line never reaches the filters from that line again.
        for registry, key, _ in _shown_fallbacks():
            self._undo.append(_restorer(registry, key))
        # Not through filterwarnings(), which would make Python show every earlier warning once more.
        filters: Any = warnings.filters
        entry = ("ignore", _Matcher(self._swallows), UserWarning, None, 0)
        filters.insert(0, entry)
        self._undo.append(lambda: entry in filters and filters.remove(entry))
        self.torch.set_warn_always(True)
        self._undo.append(lambda: self.torch.set_warn_always(False))

    def end_look(self, steps: int) -> None:
        self.detach()
        for operator, calls in self._calls.items():
            if steps > 0 and operator not in self._counted:
                self._counted.add(operator)
                notes.CpuFallback(op=operator, calls=calls, steps=steps).send(self._places[operator])
        self._calls.clear()

    def _swallows(self, text: str) -> bool:
        if not self._undo:
            return False  # a copy of the filters has outlived the look
        fallback = _FALLBACK.match(text)
        if fallback:
            self.guarded(self._count, fallback[1])
        # Warning always does not use up a warning's one turn, so the script still gets it afterwards.
        return bool(fallback) or _FROM_CPP in text

    def _count(self, operator: str) -> None:
        if operator not in self._places:
            self._places[operator] = user_code.user_line()
        self._calls[operator] += 1


def _restorer(registry: dict[Any, Any], key: object) -> Callable[[], object]:
    """Take `key` out of `registry`, and return the function that puts it back."""
    value = registry.pop(key)
    return lambda: registry.setdefault(key, value)
