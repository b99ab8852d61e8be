"""Prints one note of every kind, with every field, as the probe would be given it."""

import dataclasses
import sys
import types
import typing
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[3] / "python"))
sys.modules["torchpulse._probe"] = types.SimpleNamespace(note=lambda document, site: print(document))

from torchpulse._guest import notes  # noqa: E402


def example(annotation, number):
    """Differs from field to field, so that two fields cannot be read into one."""
    values = {bool: number % 2 == 0, int: number + 2, float: -number - 0.5, str: f"text {number}"}
    return values[(typing.get_args(annotation) or [annotation])[0]]


for kind in vars(notes).values():
    if isinstance(kind, type) and issubclass(kind, notes.Note) and kind is not notes.Note:
        annotations = typing.get_type_hints(kind)
        names = [field.name for field in dataclasses.fields(kind)]
        kind(**{name: example(annotations[name], i) for i, name in enumerate(names)}).send(("train.py", 7, "main"))
