"""A view of the file system in which changes go to a private copy. Its state is on disk, so all processes share it.

For the path /a/b, ROOT/new/a/b is what the trial wrote, and a file ROOT/gone/a/b says that the user's /a/b, with all
below it, is no longer seen. The calls of `posix` are the real ones: only their names in `os` are replaced.
"""

import errno
import fcntl
import os
import posix
import stat
from typing import Any

from torchpulse._sandbox import real_files
from torchpulse._sandbox.real_files import erase, make_folders, mode_of, path_of

MAX_LINKS = 40
_KERNEL_FOLDERS = ("/dev/", "/proc/")


def fail(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _whole_names(folder: str) -> list[str]:
    return [name for name in posix.listdir(folder) if not name.startswith(real_files.PARTIAL)]


def _is_of_kernel(path: str) -> bool:
    return (path + "/").startswith(_KERNEL_FOLDERS) and not (path + "/").startswith("/dev/shm/")


def _is_shared_memory(path: str) -> bool:
    """As in src/launch/mounts_linux.cpp: it may belong to a server outside the trial, unless it is named as data."""
    folder, _, name = path.rpartition("/")
    return folder == "/dev/shm" and ("." not in name[1:] or name.startswith("sem.")) and stat.S_ISREG(mode_of(path))


class Overlay:
    """Methods other than resolve() take a path that it returned."""

    def __init__(self, root: str, caches: list[str]) -> None:
        self._writable = tuple(folder + "/" for folder in (root, *caches))
        self._new, self._gone, self._copy_lock = f"{root}/new", f"{root}/gone", f"{root}/copying"
        # Resolving every folder of every path would slow down a dataset of small files, and bias the trial.
        self._folders: dict[str, str] = {}

    def protects(self, path: str) -> bool:
        if path.startswith(("/dev", "/proc")) and (_is_of_kernel(path) or _is_shared_memory(path)):
            return False
        return not (path + "/").startswith(self._writable)

    def seen_as(self, real: str) -> str:
        """The name by which the script knows a real path."""
        return (real[len(self._new) :] or "/") if (real + "/").startswith(self._new + "/") else real

    def resolve(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        """The absolute path without links, as the script sees them. `follow` is about the last name."""
        text = path_of(path) if isinstance(path, int) else os.fsdecode(path)
        if not text:
            raise fail(errno.ENOENT, text)
        if text[0] != "/":
            text = f"{posix.getcwd() if dir_fd is None else path_of(dir_fd)}/{text}"
        return self._walk(self.seen_as(text), follow, 0)

    def _walk(self, path: str, follow: bool, links: int) -> str:
        if links > MAX_LINKS:
            raise fail(errno.ELOOP, path)
        parent, _, name = path.rstrip("/").rpartition("/")
        if not name:
            return "/"
        folder = self._folders.get(parent)
        if folder is None:
            folder = self._walk(parent, True, links)
            # Another process may yet make a link under a name that is free.
            if stat.S_ISDIR(self.mode(folder)):
                self._folders[parent] = folder
        if name in (".", ".."):
            return folder if name == "." else os.path.dirname(folder)
        path = os.path.join(folder, name)
        if follow and not _is_of_kernel(path) and stat.S_ISLNK(self.mode(path)):
            return self._walk(os.path.join(folder, posix.readlink(self.locate(path))), True, links + 1)
        return path

    def _hidden(self, path: str) -> bool:
        try:
            return not stat.S_ISDIR(posix.lstat(self._gone + path).st_mode)
        except OSError as error:
            return error.errno == errno.ENOTDIR

    def locate(self, path: str) -> str:
        """The real path to read."""
        if not self.protects(path):
            return path
        mode = mode_of(self._new + path)
        if self._hidden(path):
            return self._new + path
        # A folder that is in both places is the user's: ours only holds what was added to it.
        return path if not mode or (stat.S_ISDIR(mode) and mode_of(path)) else self._new + path

    def copy_of(self, path: str) -> str | None:
        """The real path of what the trial wrote there, if anything."""
        return self._new + path if mode_of(self._new + path) else None

    def mode(self, path: str) -> int:
        return mode_of(self.locate(path))

    def changed_in(self, folder: str) -> bool:
        if not self.protects(folder):
            return False
        return bool(mode_of(self._new + folder) or mode_of(self._gone + folder)) or self._hidden(folder)

    def names(self, folder: str) -> list[str]:
        real = self.locate(folder)
        names = _whole_names(real)
        if real != folder or not self.changed_in(folder):
            return names
        kept = [name for name in names if not self._hidden(os.path.join(folder, name))]
        added = _whole_names(self._new + folder) if mode_of(self._new + folder) else []
        return list(dict.fromkeys(kept + added))

    def place(self, path: str) -> str:
        """The real path at which to create this."""
        if not self.protects(path):
            return path
        folder = os.path.dirname(path)
        mode = self.mode(folder)
        if not stat.S_ISDIR(mode):
            raise fail(errno.ENOTDIR if mode else errno.ENOENT, path)
        make_folders(self._new + folder)
        return self._new + path

    def vacant(self, path: str) -> str:
        """As place(), for calls that refuse an existing name."""
        if self.mode(path):
            raise fail(errno.EEXIST, path)
        self._folders.clear()
        return self.place(path)

    def writable(self, path: str, keep_content: bool = True) -> str:
        """The real path to write, which holds a copy of the user's file if there is one."""
        real = self.locate(path)
        mode = mode_of(real)
        if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISSOCK(mode):
            return real
        copy = self.place(path)
        if mode and real != copy:
            self._copy(real, copy, keep_content)
        return copy

    def _copy(self, real: str, copy: str, keep_content: bool) -> None:
        if stat.S_ISDIR(mode_of(real)):
            make_folders(copy)
            return
        # Of several processes that open one file, the first copies it, and all then share that copy.
        lock = posix.open(self._copy_lock, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not mode_of(copy):
                real_files.copy(real, copy, keep_content)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)

    def remove(self, path: str) -> None:
        """Takes a file, or a folder with all in it, out of the view."""
        self._folders.clear()
        erase(self._new + path)
        if not self._hidden(path) and mode_of(path):
            erase(self._gone + path)
            make_folders(os.path.dirname(self._gone + path))
            posix.close(posix.open(self._gone + path, os.O_WRONLY | os.O_CREAT, 0o600))

    def _copy_tree(self, path: str) -> str:
        if self.protects(path) and stat.S_ISDIR(self.mode(path)):
            for name in self.names(path):
                self._copy_tree(f"{path}/{name}")
        return self.writable(path)

    def rename(self, source: str, target: str) -> None:
        moved, replaced = self.mode(source), self.mode(target)
        if not moved:
            raise fail(errno.ENOENT, source)
        if source == target:
            return
        if replaced and stat.S_ISDIR(moved) != stat.S_ISDIR(replaced):
            raise fail(errno.EISDIR if stat.S_ISDIR(replaced) else errno.ENOTDIR, target)
        if stat.S_ISDIR(replaced) and self.names(target):
            raise fail(errno.ENOTEMPTY, target)
        self._folders.clear()
        place = self.place(target)
        copy = self._copy_tree(source)
        # What lies below the user's folder, or is reached through their link, must go out of the view with it.
        if (stat.S_ISDIR(replaced) or stat.S_ISLNK(replaced)) and self.protects(target):
            self.remove(target)
        real_files.move(copy, place)
        if self.protects(source):
            self.remove(source)
