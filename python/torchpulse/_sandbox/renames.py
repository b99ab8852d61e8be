"""Private mounts refuse some renames that work without them: between two overlays, and of a folder of the user's."""

import errno
import os
import posix
from typing import Any

from torchpulse._sandbox import real_files
from torchpulse._sandbox.stand_ins import replace_everywhere


def _absolute(path: Any, dir_fd: int | None) -> str:
    folder = posix.getcwd() if dir_fd is None else real_files.path_of(dir_fd)
    return os.path.join(folder, os.fsdecode(path)).rstrip("/")


def _rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    try:
        posix.rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    real_files.move(_absolute(src, src_dir_fd), _absolute(dst, dst_dir_fd))


def copy_where_refused() -> None:
    replace_everywhere({posix.rename: _rename, posix.replace: _rename})
