"""Spares a trial the copy of a large file that `numpy.memmap` opens for writing, as it does by default, and only reads.

Such a file is mapped privately. At the first assignment or flush it is copied after all, and the copy is mapped at
the same address, so the array and its views stay valid.
"""

import mmap
import os
import sys
import threading
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.arguments import when_imported

_SMALLEST_BYTES = 256 << 20
_CHUNK = 1 << 22
_MAP_FIXED = 0x10
# Without it, Linux refuses a private map that is larger than the memory.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_WRITERS = ("flush", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "fill")


class _PrivateMap(mmap.mmap):
    path: str
    start: int
    is_private: bool
    lock: Any

    def share(self) -> None:
        """Keeps what has been written so far."""
        import ctypes

        with self.lock:
            if not self.is_private:
                return
            with open(self.path, "r+b") as file:
                for position in range(0, len(self), _CHUNK):
                    chunk = self[position : position + _CHUNK]
                    if chunk != os.pread(file.fileno(), len(chunk), self.start + position):
                        file.seek(self.start + position)
                        file.write(chunk)
                file.flush()
                remap = ctypes.CDLL(None, use_errno=True).mmap
                remap.restype = ctypes.c_void_p
                remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
                address = ctypes.addressof(ctypes.c_char.from_buffer(self))
                rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
                if remap(address, len(self), rights, flags, file.fileno(), self.start) != address:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), self.path)
            self.is_private = False


def _is_large_and_untouched(path: Any, began_ns: int) -> bool:
    if not isinstance(path, (str, os.PathLike)) or not os.access(path, os.R_OK | os.W_OK):
        return False
    status = os.stat(path)
    return status.st_blocks * 512 >= _SMALLEST_BYTES and status.st_ctime_ns < began_ns


def _privately_writable(numpy: Any, readable: Any) -> Any:
    start = readable.offset - readable.offset % mmap.ALLOCATIONGRANULARITY
    with open(readable.filename, "rb") as file:
        memory = _PrivateMap(file.fileno(), len(readable._mmap), flags=mmap.MAP_PRIVATE | _MAP_NORESERVE, offset=start)
    memory.path, memory.start = os.fspath(readable.filename), start
    memory.is_private, memory.lock = True, threading.Lock()
    array = numpy.ndarray.__new__(
        type(readable), readable.shape, readable.dtype, memory, readable.offset - start, readable.strides
    )
    vars(array).update(vars(readable), _mmap=memory, mode="r+")
    return array


def _share_first(original: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    memory = getattr(array, "_mmap", None)
    if isinstance(memory, _PrivateMap) and memory.is_private:
        memory.share()
    return original(array, *args, **kwargs)


def defer_copies(began_ns: int) -> None:
    """A file that has changed since `began_ns` is the trial's own already."""

    def change(numpy: Any) -> None:
        create = numpy.memmap.__new__

        def new(cls: Any, filename: Any, dtype: Any = numpy.uint8, mode: str = "r+", *args: Any, **kwargs: Any) -> Any:
            if mode in ("r+", "readwrite") and _is_large_and_untouched(filename, began_ns):
                try:
                    return _privately_writable(numpy, create(cls, filename, dtype, "r", *args, **kwargs))
                except (OSError, ValueError):
                    pass  # a shape that makes the file grow, or no room for a private map
            return create(cls, filename, dtype, mode, *args, **kwargs)

        patch.permanent.set(numpy.memmap, "__new__", staticmethod(new))
        for name in _WRITERS:
            patch.permanent.wrap(numpy.memmap, name, _share_first)

    when_imported("numpy", change)
