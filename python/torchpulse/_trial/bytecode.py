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

from torchpulse._guest import patch


class Compiling:
    seconds = 0.0  # that the next process will be spared


def share(folder: str) -> None:
    # Python calls this only for a module that has no bytecode of its own.
    def source_to_code(original: Any, loader: Any, source: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if type(source) is not bytes or kwargs.keys() - {"_optimize"}:
            return original(loader, source, path, *args, **kwargs)
        file = f"{folder}/{source_hash(ascii((path, args, kwargs, __debug__)).encode() + source).hex()}"
        with contextlib.suppress(OSError, EOFError, ValueError), open(file, "rb") as stored:
            return marshal.loads(stored.read())
        began = time.perf_counter()
        code = original(loader, source, path, *args, **kwargs)
        with contextlib.suppress(OSError):
            partial = f"{file}.{os.urandom(8).hex()}"
            with open(partial, "wb") as stored:
                stored.write(marshal.dumps(code))
            os.rename(partial, file)
            Compiling.seconds += time.perf_counter() - began
        return code

    patch.permanent.wrap(SourceFileLoader, "source_to_code", source_to_code)
