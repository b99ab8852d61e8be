"""Lets the processes of a search share the modules that Python had to compile.

Installers such as uv leave libraries without bytecode, and what a trial writes is thrown away. Compiling PyTorch anew
would take longer than all the rest of a trial.
"""

import contextlib
import marshal
import os
import time
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash
from typing import Any

from torchpulse import _probe
from torchpulse._guest import patch


class Compiling:
    seconds = 0.0  # that the next process will be spared


def share(folder: str) -> None:
    original: Any = SourceFileLoader.source_to_code

    # Python calls this only for a module that has no bytecode of its own.
    def source_to_code(self: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        key = source_hash(ascii((path, args, kwargs, __debug__)).encode() + data) if type(data) is bytes else None
        if key and (code := _load(f"{folder}/{key.hex()}")):
            return code
        began = time.perf_counter()
        try:
            code = original(self, data, path, *args, **kwargs)
        except BaseException:
            _probe.hide_frame()
            raise
        if key and _store(f"{folder}/{key.hex()}", code):
            Compiling.seconds += time.perf_counter() - began
        return code

    patch.permanent.set(SourceFileLoader, "source_to_code", source_to_code)


def _load(path: str) -> Any:
    with contextlib.suppress(OSError, EOFError, ValueError), open(path, "rb") as file:
        return marshal.loads(file.read())
    return None


def _store(path: str, code: Any) -> bool:
    partial = f"{path}.{os.urandom(8).hex()}"
    with contextlib.suppress(OSError):
        with open(partial, "wb") as file:
            file.write(marshal.dumps(code))
        os.rename(partial, path)
        return True
    return False
