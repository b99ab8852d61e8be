"""A forked worker copies every page whose Python objects it touches, since that changes their reference counts."""

from __future__ import annotations

import sys
from typing import Any

from torchpulse._guest import notes, user_code
from torchpulse._recorder import contents
from torchpulse._recorder.source_search import matching_lines
from torchpulse._recorder.watchers.variables import attributes_of

_MANY = 10_000

_noted: set[tuple[type, str]] = set()


def _collections(dataset: Any, depth: int = 3) -> list[tuple[int, str, type]]:
    """The length, the name and the owner's class of each. A wrapper, such as a Subset, has a dataset inside."""
    found = []
    for name, value in list(attributes_of(dataset).items()):
        if type(value) in (list, tuple, dict) and name != "indices":
            found.append((len(value), name, type(dataset)))
    inner = contents.stored(dataset, "dataset")
    return found + (_collections(inner, depth - 1) if inner is not None and depth > 0 else [])


def note(loader: Any) -> None:
    if loader.num_workers == 0:
        return
    dataset = loader.dataset
    found = [(len(dataset), "dataset", list)] if type(dataset) is list else _collections(dataset)
    items, name, owner = max(found, key=lambda entry: entry[0], default=(0, "", object))
    if items < _MANY or (owner, name) in _noted:
        return
    _noted.add((owner, name))
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    lines = matching_lines(rf"\bself\.{name}\s*(:.*)?=(?!=)", [file]) if file and user_code.is_user_file(file) else []
    notes.DatasetObjects(name=name, items=items).send(next(iter(lines), None))
