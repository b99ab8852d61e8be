"""Gives the overlay's paths to libraries that open files in native code."""

import functools
import os
from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.arguments import change_argument, when_imported
from torchpulse._sandbox.overlay import Overlay
from torchpulse._sandbox.stand_ins import standing_in_for

# module, the call in it, the position and the keyword of its path, and what it does with the file
_NATIVE_CALLS = (
    ("subprocess", "Popen.__init__", 10, "cwd", "read"),
    ("torch", "_C.PyTorchFileWriter.__init__", 1, "", "write"),
    ("torch", "_C.PyTorchFileReader.__init__", 1, "", "read"),
    ("torch", "jit.ScriptModule.save", 1, "f", "write"),
    ("torch", "jit.RecursiveScriptModule.save", 1, "f", "write"),
    ("torch", "jit.ScriptFunction.save", 1, "filename", "write"),
    ("torch", "jit.load", 0, "f", "read"),
    ("torch", "profiler.profile.export_chrome_trace", 1, "path", "write"),
    ("torch", "distributed.FileStore.__init__", 1, "file_name", "update"),
    ("safetensors", "serialize_file", 1, "filename", "write"),
    ("safetensors", "safe_open", 0, "filename", "read"),
    ("tokenizers", "Tokenizer.save", 1, "path", "write"),
    ("tokenizers", "Tokenizer.from_file", 0, "path", "read"),
    ("torchvision.io.image", "read_file", 0, "path", "read"),
    ("torchvision.io.image", "write_file", 0, "filename", "write"),
    ("sqlite3", "connect", 0, "database", "database"),
    ("sqlite3", "dbapi2.connect", 0, "database", "database"),
    ("cv2", "imwrite", 0, "filename", "write"),
    ("cv2", "imread", 0, "filename", "read"),
    ("pyarrow", "input_stream", 0, "source", "read"),
    ("pyarrow", "output_stream", 0, "source", "write"),
    ("pyarrow", "create_memory_map", 0, "path", "write"),
    ("pyarrow.csv", "read_csv", 0, "input_file", "read"),
    ("pyarrow.csv", "write_csv", 1, "output_file", "write"),
    ("pyarrow.json", "read_json", 0, "input_file", "read"),
    ("pyarrow.feather", "_feather.write_feather", 1, "dest", "write"),
    ("pyarrow.feather", "read_table", 0, "source", "read"),
    ("pyarrow.feather", "read_feather", 0, "source", "read"),
    ("pyarrow.ipc", "RecordBatchFileReader.__init__", 1, "source", "read"),
    ("pyarrow.ipc", "RecordBatchFileWriter.__init__", 1, "sink", "write"),
    ("pyarrow.ipc", "RecordBatchStreamReader.__init__", 1, "source", "read"),
    ("pyarrow.ipc", "RecordBatchStreamWriter.__init__", 1, "sink", "write"),
    ("pyarrow.parquet", "ParquetDataset.__init__", 1, "path_or_paths", "read"),
    ("pyarrow.dataset", "dataset", 0, "source", "read"),
    ("pyarrow.dataset", "write_dataset", 1, "base_dir", "folder"),
    ("pyarrow.parquet", "ParquetFile.__init__", 1, "source", "read"),
    ("pyarrow.parquet", "ParquetWriter.__init__", 1, "where", "write"),
)

# Calls whose next argument is a mode: module, the call in it, the position and keyword of its path, the mode's keyword
_NATIVE_CALLS_WITH_MODE = (
    ("h5py", "File.__init__", 1, "name", "mode"),
    ("pyarrow", "memory_map", 0, "path", "mode"),
    ("torch", "from_file", 0, "filename", "shared"),
    ("torch", "UntypedStorage.from_file", 0, "filename", "shared"),
)
_USE_OF_MODE = {None: "read", False: "read", "r": "read", "rb": "read", "w": "write", "wb": "write"}

# A database is its file and the changes that wait in these.
_SQLITE_JOURNALS = ("-wal", "-journal")


def _database_path(overlay: Overlay, path: str) -> str:
    if overlay.copy_of(path) is None:
        for suffix in _SQLITE_JOURNALS:
            if overlay.mode(path + suffix):
                overlay.writable(path + suffix)
    return overlay.writable(path)


def _real_path(overlay: Overlay, use: str, path: Any) -> Any:
    if isinstance(path, list):
        return [_real_path(overlay, use, item) for item in path]
    if not isinstance(path, (str, bytes, os.PathLike)) or path in ("", ":memory:"):
        return path
    if isinstance(path, str) and path.startswith("file:") and use == "database":
        name, mark, query = path.removeprefix("file:").partition("?")
        return path if "mode=memory" in query else f"file:{_real_path(overlay, use, name)}{mark}{query}"
    if isinstance(path, str) and "://" in path:
        return path
    resolved = overlay.resolve(path)
    if use == "read":
        real = overlay.locate(resolved)
        # It may name a file of a remote store, so it stays as it is unless the trial has changed what it leads to.
        return path if real == resolved and not overlay.mode(resolved) else real
    if use == "folder":
        os.makedirs(resolved, exist_ok=True)
    if use == "database":
        return _database_path(overlay, resolved)
    return overlay.writable(resolved, keep_content=use == "update")


def _redirect_call(overlay: Overlay, dotted: str, position: int, keyword: str, use: str, module: Any) -> None:
    change_argument(module, dotted, position, keyword, functools.partial(_real_path, overlay, use))


def _redirect_by_mode(overlay: Overlay, dotted: str, position: int, keyword: str, mode: str, module: Any) -> None:
    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        use = _USE_OF_MODE.get(args[position + 1] if len(args) > position + 1 else kwargs.get(mode), "update")
        if len(args) > position:
            args = (*args[:position], _real_path(overlay, use, args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = _real_path(overlay, use, kwargs[keyword])
        return original(*args, **kwargs)

    *owners, name = dotted.split(".")
    patch.permanent.wrap(functools.reduce(getattr, owners, module), name, call)


def _redirect_arrow_file(overlay: Overlay, pyarrow: Any) -> None:
    class OSFile(pyarrow.OSFile, metaclass=standing_in_for(pyarrow.OSFile)):  # type: ignore[metaclass]
        def __new__(cls, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            path = _real_path(overlay, _USE_OF_MODE.get(mode, "update"), path)
            return super().__new__(cls, path, mode, *args, **kwargs)

    patch.permanent.set(pyarrow, "OSFile", OSFile)


def redirect(overlay: Overlay) -> None:
    when_imported("pyarrow", functools.partial(_redirect_arrow_file, overlay))
    for module, *call in _NATIVE_CALLS:
        when_imported(module, functools.partial(_redirect_call, overlay, *call))  # type: ignore[arg-type]
    for module, *call in _NATIVE_CALLS_WITH_MODE:
        when_imported(module, functools.partial(_redirect_by_mode, overlay, *call))  # type: ignore[arg-type]
