"""The trace that src/check judges: one JSON object a line, appended by every process of the command."""

import json
import linecache
import os
import sys
import threading
import traceback
from functools import cache
from types import FrameType, TracebackType
from typing import Any, NoReturn

from torchpulse._guest import patch
from torchpulse._guest.user_code import is_user_file, user_frame

Place = tuple[str, int] | None

# Not 0, so that a shell script does not go on to publish what it takes for a trained model.
_STOPPED = 75
_said: set[tuple[object, ...]] = set()


@cache
def _descriptor() -> int:
    return os.open(os.environ["TORCHPULSE_CHECK_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def place_of(frame: FrameType | None) -> Place:
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def here() -> Place:
    """A library's own thread works for the line on which the main thread stands."""
    return place_of(user_frame() or user_frame(sys._current_frames().get(threading.main_thread().ident or 0)))


def called_by_user(through: tuple[str, ...] = ()) -> bool:
    """Whether the nearest caller outside our patches, and the modules named, is the user's code and not a library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(("torchpulse._", *through)):
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)


def write(kind: str, place: Place = None, **fields: Any) -> None:
    if place:
        fields.update(file=os.path.abspath(place[0]), line=place[1], source=linecache.getline(*place).strip()[:200])
    os.write(_descriptor(), json.dumps({"kind": kind, **fields}, ensure_ascii=False).encode(errors="replace") + b"\n")


def once(kind: str, place: Place = None, **fields: Any) -> None:
    key = (kind, place, *fields.values())
    if key not in _said:
        _said.add(key)
        write(kind, place, **fields)


def has_said(kind: str, value: object) -> bool:
    return any(key[0] == kind and value in key[2:] for key in list(_said))


def stop() -> NoReturn:
    """Ends the script where it stands: its `finally` and `atexit` code must not take this for a finished run."""
    write("stopped", here())
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
    os._exit(_STOPPED)


def report_uncaught_errors() -> None:
    def report(previous: Any, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        place, entry = None, trace
        while entry:
            if is_user_file(entry.tb_frame.f_code.co_filename):
                place = (entry.tb_frame.f_code.co_filename, entry.tb_lineno)
            entry = entry.tb_next
        frames = "".join(traceback.format_tb(trace, limit=-50))
        write("error", place, message=f"{kind.__name__}: {error}"[:1000], frames=frames)
        previous(kind, error, trace)

    patch.permanent.wrap(sys, "excepthook", report)
