"""Guesses, from the script's text, at lines that no hook sees."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable

from torchpulse._guest import user_code
from torchpulse._guest.user_code import Line

_MOST_FILES = 16


def matching_lines(pattern: str, files: Iterable[str]) -> list[Line]:
    """Comments and docstrings do not count."""
    found = []
    for file in list(dict.fromkeys(files))[:_MOST_FILES]:
        text = "".join(linecache.getlines(file))
        code = re.sub(r"(?s)(\"\"\"|''').*?\1", lambda match: "\n" * match[0].count("\n"), text)
        lines = enumerate(code.split("\n"), 1)
        found += [(file, number, "") for number, line in lines if re.search(pattern, line.partition("#")[0])]
    return found


def setting_line(pattern: str, called_at: Line | None) -> Line | None:
    """`called_at` if its source matches, or else the first line that does in the user's files on the stack.

    A framework makes a setting far from the option that asks for it, and some settings cannot be hooked.
    """
    if called_at and re.search(pattern, linecache.getline(*called_at[:2])):
        return called_at
    files: list[str] = []
    frame = user_code.user_frame()
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back and user_code.user_frame(frame.f_back)
    return next(iter(matching_lines(pattern, files)), None)
