"""Sends Python's own file calls through the overlay. shutil, pathlib and most libraries are built on them."""

import errno
import io
import os
import posix
import stat
from collections.abc import Callable, Iterator
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox import real_files
from torchpulse._sandbox.overlay import Overlay, fail
from torchpulse._sandbox.stand_ins import real_open, replace_everywhere, standing_in_for

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "lstat", "access", "readlink", "chdir", "statvfs", "getxattr", "listxattr")
_CHANGERS = ("chmod", "lchmod", "chown", "lchown", "chflags", "lchflags", "utime", "setxattr", "removexattr")
_MARKED = ("chmod", "chown", "utime")
_CREATORS = ("mkdir", "mkfifo", "mknod")
_NOT_FOLLOWING = ("lstat", "readlink", "lchmod", "lchown", "lchflags")


class _Entry:
    """An os.DirEntry of a folder that the trial has changed."""

    def __init__(self, name: Any, path: Any, resolved: str) -> None:
        self.name, self.path, self._resolved = name, path, resolved

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._resolved, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._resolved).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._resolved)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._resolved) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._resolved) and (follow_symlinks or not self.is_symlink())


class _Entries:
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Calls:
    """The calls of `os` that need more than another path, under their own names."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        overlay = self.overlay
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        path = overlay.resolve(os.fspath(path), dir_fd, follow=not (exclusive or flags & os.O_NOFOLLOW))
        if exclusive:
            real = overlay.vacant(path)
        elif flags & _WRITING:
            real = overlay.writable(path, keep_content=not flags & os.O_TRUNC)
        else:
            real = overlay.locate(path)
        return posix.open(real, flags, mode)

    def _opener(self, path: Any, flags: int) -> int:
        return self.open(path, flags, 0o666)

    def builtin_open(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        # With an opener, the file object keeps the name that the script gave. One of the script's calls os.open.
        if len(args) < 7 and kwargs.get("opener") is None:
            kwargs["opener"] = self._opener
        return real_open(file, *args, **kwargs)

    def getcwd(self) -> str:
        return self.overlay.seen_as(posix.getcwd())

    def listdir(self, path: Any = None) -> list[Any]:
        names = self.overlay.names(self.overlay.resolve("." if path is None else path))
        return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names

    def scandir(self, path: Any = None) -> Any:
        path = "." if path is None else path
        folder = self.overlay.resolve(path)
        if not self.overlay.changed_in(folder) and (isinstance(path, int) or posix.access(path, os.F_OK)):
            return posix.scandir(path)
        prefix = "" if isinstance(path, int) else os.fspath(path)
        names = self.listdir(path)
        return _Entries([_Entry(n, os.path.join(prefix, n), os.path.join(folder, os.fsdecode(n))) for n in names])

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        path = self.overlay.resolve(path, dir_fd, follow=False)
        mode = self.overlay.mode(path)
        if not self.overlay.protects(path):
            posix.unlink(path)
        elif not mode or stat.S_ISDIR(mode):
            raise fail(errno.EISDIR if mode else errno.ENOENT, path)
        else:
            self.overlay.remove(path)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        path = self.overlay.resolve(path, dir_fd, follow=False)
        if not self.overlay.protects(path):
            posix.rmdir(path)
        elif self.overlay.names(path):
            raise fail(errno.ENOTEMPTY, path)
        else:
            self.overlay.remove(path)

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        resolve = self.overlay.resolve
        self.overlay.rename(resolve(src, src_dir_fd, follow=False), resolve(dst, dst_dir_fd, follow=False))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        posix.symlink(src, self.overlay.vacant(self.overlay.resolve(dst, dir_fd, follow=False)))

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        # A link to the user's own file would let a write reach it.
        overlay = self.overlay
        target = overlay.vacant(overlay.resolve(dst, options.get("dst_dir_fd"), follow=False))
        posix.link(overlay.writable(overlay.resolve(src, options.get("src_dir_fd"))), target)

    def truncate(self, path: Any, length: int) -> None:
        handle = os.dup(path) if isinstance(path, int) else self.open(path, os.O_WRONLY)
        try:
            os.ftruncate(handle, length)
        finally:
            os.close(handle)

    def fchmod(self, fd: int, mode: int) -> None:
        os.chmod(fd, mode)

    def fchown(self, fd: int, uid: int, gid: int) -> None:
        os.chown(fd, uid, gid)

    remove = unlink
    replace = rename


def _is_named_file(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_nlink > 0 and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


def _with_real_path(overlay: Overlay, name: str, real_path: Callable[[str], str]) -> Callable[..., Any]:
    original = getattr(posix, name)
    follows = name not in (*_NOT_FOLLOWING, *_CREATORS)

    def call(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
        # A descriptor that is open for reading is the user's own file, and its attributes could be changed through it.
        if isinstance(path, int) and not (name in _CHANGERS and _is_named_file(path)):
            return original(path, *args, **kwargs)
        try:
            real = real_path(overlay.resolve(path, dir_fd, follows and kwargs.get("follow_symlinks", True)))
        except OSError:
            if name == "access":
                return False
            raise
        if name in _MARKED and not real.startswith(("/proc/", "/dev/fd/")):
            kwargs |= real_files.REDIRECTED
        return original(os.fsencode(real) if isinstance(path, bytes) else real, *args, **kwargs)

    return call


def _redirect_file_io(calls: _Calls) -> None:
    class FileIO(io.FileIO, metaclass=standing_in_for(io.FileIO)):  # type: ignore[metaclass]
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            super().__init__(file, mode, closefd, opener or calls._opener)

    patch.permanent.set(io, "FileIO", FileIO)


def redirect(overlay: Overlay) -> None:
    calls = _Calls(overlay)
    by_name = {name: getattr(calls, name) for name in vars(_Calls) if hasattr(posix, name) and name[0] != "_"}
    for names, real_path in ((_READERS, overlay.locate), (_CHANGERS, overlay.writable), (_CREATORS, overlay.vacant)):
        by_name |= {name: _with_real_path(overlay, name, real_path) for name in names if hasattr(posix, name)}
    originals = {getattr(posix, name): call for name, call in by_name.items()}
    replace_everywhere(originals | {real_open: calls.builtin_open})
    _redirect_file_io(calls)
