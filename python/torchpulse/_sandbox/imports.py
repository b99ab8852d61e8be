"""Lets a script import or run the Python files that it wrote. The import system does not go through `os`."""

import io
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.overlay import Overlay


class _WrittenModules:
    """Asked last, for the modules that the user's folders do not have."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def find_spec(self, name: str, path: Any = None, _target: Any = None) -> Any:
        for entry in sys.path if path is None else path:
            try:
                copy = self._overlay.copy_of(self._overlay.resolve(entry or "."))
            except (OSError, TypeError, ValueError):
                continue
            if copy and (spec := FileFinder(copy, (SourceFileLoader, SOURCE_SUFFIXES)).find_spec(name)):
                return spec
        return None


def redirect(overlay: Overlay) -> None:
    def get_written_code(get_code: Any, loader: Any, name: str) -> Any:
        copy = overlay.copy_of(overlay.resolve(loader.path))
        if copy is None:
            return get_code(loader, name)
        # Bytecode would be looked for, and saved, beside the user's file.
        return loader.source_to_code(loader.get_data(copy), loader.path)

    patch.permanent.wrap(SourceFileLoader, "get_code", get_written_code)
    patch.permanent.wrap(io, "open_code", lambda open_code, path: open_code(overlay.locate(overlay.resolve(path))))
    sys.meta_path.append(_WrittenModules(overlay))
