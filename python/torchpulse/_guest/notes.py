"""Stores facts about the script with the run."""

from __future__ import annotations

import json
import math
from types import FrameType

from torchpulse import _probe

Place = FrameType | tuple[str, int, str] | None

_MAX_TEXT = 8000


def note(kind: str, where: Place = None, **fields: object) -> None:
    """Store a fact with the run. Fields are numbers, booleans or text; None is left out."""
    if isinstance(where, FrameType):
        where = (where.f_code.co_filename, where.f_lineno, where.f_code.co_name)
    location = where and {"file": _field(where[0]), "line": where[1] or 0, "function": _field(where[2])}
    values = {key: _field(value) for key, value in fields.items()}
    _probe.note(json.dumps({"kind": kind, "location": location, "fields": values}, ensure_ascii=False))


def _field(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value)[-_MAX_TEXT:].encode("utf-8", "replace").decode()
