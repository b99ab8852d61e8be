"""Finds the line of the script that asks for a setting."""

from __future__ import annotations

import linecache
import re

from torchpulse._guest import user_code
from torchpulse._recorder.watchers.tallies import Line

_MOST_FILES = 16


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
    for file in list(dict.fromkeys(files))[:_MOST_FILES]:
        for number, line in enumerate(linecache.getlines(file), 1):
            if re.search(pattern, line.partition("#")[0]):
                return file, number, ""
    return None
