"""Gives the overlay's paths to libraries that open files in native code, and switches off stubborn trackers."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from torchpulse._guest.imports import after_import
from torchpulse._sandbox.overlay import Overlay

# module, the call in it, the position and the keyword of its path, and what it does with the file
_NATIVE_CALLS = (
    ("subprocess", "Popen.__init__", 10, "cwd", "read"),
    ("torch", "serialization._open_zipfile_writer_file.__init__", 1, "name", "write"),
    ("torch", "UntypedStorage.from_file", 0, "filename", "read"),
    ("torch", "jit.ScriptModule.save", 1, "f", "write"),
    ("torch", "jit.RecursiveScriptModule.save", 1, "f", "write"),
    ("torch", "jit.ScriptFunction.save", 1, "filename", "write"),
    ("torch", "jit.load", 0, "f", "read"),
    ("torch", "profiler.profile.export_chrome_trace", 1, "path", "write"),
    ("safetensors", "serialize_file", 1, "filename", "write"),
    ("safetensors", "safe_open", 0, "filename", "read"),
    ("tokenizers", "Tokenizer.save", 1, "path", "write"),
    ("tokenizers", "Tokenizer.from_file", 0, "path", "read"),
    ("torchvision.io.image", "read_file", 0, "path", "read"),
    ("torchvision.io.image", "write_file", 0, "filename", "write"),
    ("sqlite3", "connect", 0, "database", "update"),
    ("sqlite3", "dbapi2.connect", 0, "database", "update"),
    ("cv2", "imwrite", 0, "filename", "write"),
    ("cv2", "imread", 0, "filename", "read"),
)


def _change_argument(owner: Any, name: str, position: int, keyword: str, change: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], change(args[position]), *args[position + 1 :])
        else:
            kwargs[keyword] = change(kwargs.get(keyword))
        return original(*args, **kwargs)

    setattr(owner, name, call)


def _real_path(overlay: Overlay, use: str, path: Any) -> Any:
    if not isinstance(path, (str, bytes, os.PathLike)) or path in ("", ":memory:"):
        return path
    if isinstance(path, str) and path.startswith("file:"):  # an SQLite URI
        name, mark, query = path.removeprefix("file:").partition("?")
        return path if "mode=memory" in query else f"file:{_real_path(overlay, use, name)}{mark}{query}"
    resolved = overlay.resolve(path)
    return overlay.locate(resolved) if use == "read" else overlay.writable(resolved, keep_content=use == "update")


def _redirect_call(overlay: Overlay, call: list[Any], module: Any) -> None:
    dotted, position, keyword, use = call
    *owners, name = dotted.split(".")
    owner = functools.reduce(getattr, owners, module)
    _change_argument(owner, name, position, keyword, functools.partial(_real_path, overlay, use))


def _redirect_h5py(overlay: Overlay, h5py: Any) -> None:
    original = h5py.File.__init__

    @functools.wraps(original)
    def init(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        use = {"r": "read", "w": "write"}.get(mode, "update")
        original(self, _real_path(overlay, use, name), mode, *args, **kwargs)

    h5py.File.__init__ = init


def _redirect_tempfile(tempfile: Any, users: str, scratch: str) -> None:
    """Named places under the user's temporary folder are protected like any other. Nameless files need not be."""
    tempfile.tempdir = users
    usual = (None, users, "/tmp")  # multiprocessing names the last for its sockets if the user's path is long
    _change_argument(tempfile, "_sanitize_params", 2, "dir", lambda dir: scratch if dir in usual else dir)


def _switch_off_wandb(wandb: Any) -> None:
    original = wandb.init
    wandb.init = functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs | {"mode": "disabled"}))
    wandb.login = lambda *args, **kwargs: True


def _switch_off_mlflow(mlflow: Any) -> None:
    local = os.environ["MLFLOW_TRACKING_URI"]
    _change_argument(mlflow, "set_tracking_uri", 0, "uri", lambda _: local)
    _change_argument(mlflow.MlflowClient, "__init__", 1, "tracking_uri", lambda _: local)


def _when_imported(name: str, change: Callable[[Any], None]) -> None:
    def attempt(module: Any) -> None:
        # The release may lack the call, or the module may be only a folder of that name, as wandb leaves.
        with contextlib.suppress(AttributeError, TypeError):
            change(module)

    after_import(name, attempt)


def redirect(overlay: Overlay, users_temporary: str, scratch: str) -> None:
    for module, *call in _NATIVE_CALLS:
        _when_imported(module, functools.partial(_redirect_call, overlay, call))
    _when_imported("h5py", functools.partial(_redirect_h5py, overlay))
    _when_imported("tempfile", lambda tempfile: _redirect_tempfile(tempfile, users_temporary, scratch))
    _when_imported("wandb", _switch_off_wandb)
    _when_imported("mlflow", _switch_off_mlflow)
