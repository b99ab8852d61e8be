"""Notices when reading a batch changes state that lies in files. Such a batch must not be read twice, or ahead.

It goes by calls and by positions, and never by a file's times, which some systems keep only coarsely.
"""

import builtins
import contextlib
import fcntl
import io
import os
import pathlib
import stat
from typing import Any

from torchpulse._guest import patch


class FileState:
    """A context manager. Afterwards `changed` names what the block changed, if anything."""

    def __init__(self) -> None:
        self.changed: str | None = None
        self._read: set[str] = set()
        self._patches = patch.Patches()

    def __enter__(self) -> "FileState":
        self._positions = _positions()
        for owner in (builtins, io, pathlib.Path):
            self._patches.wrap(owner, "open", self._open)
        self._patches.wrap(os, "open", self._open_descriptor)
        for name in ("remove", "unlink", "rename", "replace"):
            self._patches.wrap(os, name, self._alter)
        return self

    def __exit__(self, *error: object) -> None:
        self._patches.undo()
        # One that was closed meanwhile, as by the garbage collector, has no position to share.
        if not _positions().items() <= self._positions.items():
            self.changed = "the position in an open file"

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = original(file, mode, *args, **kwargs)
        if not isinstance(file, int):
            self._note_open(file, reads="r" in mode, writes="r" not in mode or "+" in mode)
        return opened

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        descriptor = original(path, flags, *args, **kwargs)
        access = flags & os.O_ACCMODE
        # An empty file, such as a lock or a new temporary one, has no state to read.
        has_content = os.fstat(descriptor).st_size > 0
        self._note_open(path, reads=has_content and access != os.O_WRONLY, writes=access != os.O_RDONLY)
        return descriptor

    def _note_open(self, path: Any, reads: bool, writes: bool) -> None:
        if reads:
            self._read.add(os.path.abspath(path))
        if writes:
            self._note_write(path)

    def _alter(self, original: Any, *paths: Any, **kwargs: Any) -> None:
        original(*paths, **kwargs)
        for path in paths:
            self._note_write(path)

    def _note_write(self, path: Any) -> None:
        """A file that is only written, such as a log or a cache, shapes no sample."""
        if os.path.abspath(path) in self._read:
            self.changed = f"the file {os.fsdecode(path)}"


def open_descriptors() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/dev/fd")]
    except OSError:
        return list(range(1024))


def _positions() -> dict[int, int]:
    """Of the files that are open for reading, by any code. A forked worker shares these with its parent."""
    positions = {}
    for descriptor in open_descriptors():
        with contextlib.suppress(OSError):
            is_readable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            if descriptor > 2 and is_readable and stat.S_ISREG(os.fstat(descriptor).st_mode):
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions
