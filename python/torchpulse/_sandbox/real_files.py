"""Operations on real paths. They use the calls of `posix`, which stay as they are when those of `os` are replaced."""

import errno
import os
import posix
import stat
import sys
from typing import Any

# Starts the name of a copy that is not whole yet.
PARTIAL = ".torchpulse-partial-"
# Under Landlock a call that changes attributes does nothing, unless it has this mark (src/launch/landlock_linux.cpp).
# It needs an absolute path.
REDIRECTED: dict[str, Any] = {"dir_fd": 0x7F505531} if sys.platform == "linux" else {}

_CHUNK = 1 << 24


def mode_of(path: str) -> int:
    """0 if there is no such file."""
    try:
        return posix.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")


def make_folders(path: str) -> None:
    if not mode_of(path):
        make_folders(os.path.dirname(path))
        try:
            posix.mkdir(path)
        except FileExistsError:
            pass


def erase(path: str) -> None:
    mode = mode_of(path)
    if stat.S_ISDIR(mode):
        for name in posix.listdir(path):
            erase(f"{path}/{name}")
        posix.rmdir(path)
    elif mode:
        posix.unlink(path)


def _next_data(reader: int, position: int, size: int) -> tuple[int, int]:
    """The next stretch that is no hole."""
    try:
        start = os.lseek(reader, position, os.SEEK_DATA)
        return start, min(os.lseek(reader, start, os.SEEK_HOLE), size)
    except OSError as error:
        return (size, size) if error.errno == errno.ENXIO else (position, size)


def _copy_chunk(reader: int, writer: int, position: int, count: int) -> int:
    if sys.platform == "linux":
        try:
            # It shares the blocks, on a file system that can.
            return os.copy_file_range(reader, writer, count, position, position)
        except (AttributeError, OSError):
            pass
    return os.pwrite(writer, os.pread(reader, count, position), position)


def _copy_content(source: str, writer: int, size: int) -> None:
    reader = posix.open(source, os.O_RDONLY)
    try:
        os.ftruncate(writer, size)
        position = 0
        while position < size:
            position, end = _next_data(reader, position, size)
            while position < end:
                position += _copy_chunk(reader, writer, position, min(end - position, _CHUNK)) or end - position
    finally:
        os.close(reader)


def _copy_tree(source: str, target: str, keep_content: bool) -> None:
    status = posix.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        posix.symlink(posix.readlink(source), target)
        return
    if stat.S_ISDIR(status.st_mode):
        posix.mkdir(target, 0o700)
        for name in posix.listdir(source):
            _copy_tree(f"{source}/{name}", f"{target}/{name}", keep_content)
    elif stat.S_ISREG(status.st_mode):
        writer = posix.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if keep_content:
                _copy_content(source, writer, status.st_size)
        finally:
            os.close(writer)
    else:
        posix.mknod(target, status.st_mode, status.st_rdev)
    posix.chmod(target, stat.S_IMODE(status.st_mode), **REDIRECTED)
    posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), **REDIRECTED)


def copy(source: str, target: str, keep_content: bool = True) -> None:
    """Between absolute paths. The target appears whole or not at all, and holes stay holes."""
    partial = f"{os.path.dirname(target)}/{PARTIAL}{os.urandom(8).hex()}"
    try:
        _copy_tree(source, partial, keep_content)
        posix.rename(partial, target)
    finally:
        erase(partial)


def move(source: str, target: str) -> None:
    """rename() between absolute paths, also where the protection has put them on two file systems."""
    try:
        posix.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy(source, target)
        erase(source)
