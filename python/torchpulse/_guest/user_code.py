"""Tells the user's code from that of Python and the libraries."""

from __future__ import annotations

import os
import sys
from types import FrameType

from torchpulse import _probe

Line = tuple[str, int, str]  # file, number and function

_RUNTIME, _USER = 0, 2


def note_runtime_folders() -> None:
    modules = (os, sys.modules["torchpulse"], sys.modules.get("torch"))
    files = [getattr(module, "__file__", None) for module in modules]
    _probe.set_runtime_folders(*(os.path.dirname(file) + os.sep for file in files if file))


def is_user_file(name: str) -> bool:
    return _probe.file_kind(name) == _USER


def is_runtime_file(name: str) -> bool:
    """Python's, PyTorch's or ours."""
    return _probe.file_kind(name) == _RUNTIME


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """The innermost frame of the user's own code, from `frame` or from the caller outwards."""
    frame = frame or sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def caller(frame: FrameType) -> FrameType | None:
    """The frame that called the wrappers of ours in which `frame` runs, unless it is Python's or PyTorch's."""
    outer: FrameType | None = frame
    while outer is not None and str(outer.f_globals.get("__name__")).startswith("torchpulse."):
        outer = outer.f_back
    return None if outer is None or is_runtime_file(outer.f_code.co_filename) else outer


def user_line() -> Line | None:
    frame = user_frame()
    return frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


note_runtime_folders()


def mentions_training() -> bool:
    import linecache
    import re

    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    files.append(getattr(sys.modules["__main__"].__loader__, "path", None))  # it loses its __file__ as it ends
    own = (file for file in files if isinstance(file, str) and file.endswith(".py") and is_user_file(file))
    return any(re.search(r"\.(backward|fit|train)\(|\boptim\b", "".join(linecache.getlines(file))) for file in own)
