"""Notes the lines of the script that make a DataLoader and its samples."""

from __future__ import annotations

import inspect
import linecache
from types import FunctionType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import notes, user_code

_MOST_WRAPPERS = 8
_noted: set[int] = set()


def watch(torch: Any) -> None:
    _noted.clear()
    _probe.tally_calls(torch.utils.data.DataLoader.__init__, "loader")


def note(loader: Any, identity: int) -> None:
    if identity in _noted:
        return
    _noted.add(identity)
    # A framework makes its loaders inside a call that has none of their options.
    place = _probe.loader_place(loader)
    if place and "Loader" in linecache.getline(*place[:2]):
        notes.LoaderLine(id=identity, part="constructor").send(place)
    if place := _sample_method(loader.dataset):
        notes.LoaderLine(id=identity, part="samples").send(place)


def _sample_method(dataset: Any) -> tuple[str, int, str] | None:
    """The script's own, also inside a wrapper such as Subset."""
    for _ in range(_MOST_WRAPPERS):
        for name in ("__getitems__", "__getitem__", "__iter__"):
            method = inspect.getattr_static(type(dataset), name, None)
            if type(method) is FunctionType and user_code.is_user_file(method.__code__.co_filename):
                return method.__code__.co_filename, method.__code__.co_firstlineno, name
        dataset = inspect.getattr_static(dataset, "dataset", None)
    return None
