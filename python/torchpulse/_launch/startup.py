"""What runs before the script's first line. It imports little, and never torch."""

from __future__ import annotations

import os
import sys

from torchpulse._guest.imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# The recorder turns this exit status, with no sign of the probe, into its own message.
_NO_TORCH = 93


def start() -> None:
    plugins = []
    for name in filter(None, os.environ.get("TORCHPULSE_PLUGINS", "").split(",")):
        try:
            __import__(name)
            plugins.append(sys.modules[name])
            if hasattr(plugins[-1], "start"):
                plugins[-1].start()
        except Exception as error:
            # A plug-in may be what protects the user's files, so the script must not run without it.
            print(f"torchpulse: {name} failed to start: {error!r}", file=sys.stderr, flush=True)
            os._exit(2)
    after_import("torch", lambda torch: _attach(torch, plugins))


def require_torch() -> None:
    """Ends the process at once if its script is sure to find no PyTorch."""
    script = os.environ.pop("TORCHPULSE_NEEDS_TORCH", None)
    if script is not None and not _can_import_torch(script) and not _may_look_elsewhere(script):
        os._exit(_NO_TORCH)


def _may_look_elsewhere(script: str) -> bool:
    with open(script, "rb") as file:
        source = file.read()
    return any(sign in source for sign in (b"sys.path", b"addsitedir", b"os.exec", b"subprocess"))


def _can_import_torch(script: str) -> bool:
    folders = [os.path.dirname(os.path.realpath(script)), *sys.path]
    return any(
        finder.find_spec("torch", folders if getattr(finder, "__name__", "") == "PathFinder" else None)
        for finder in sys.meta_path
        if hasattr(finder, "find_spec")
    )


def _record(torch: ModuleType, address: str) -> None:
    # Its objects are laid out differently, so even loading the probe would crash it.
    if "t" in sys.abiflags:
        raise RuntimeError("a free-threaded Python is not supported")
    from torchpulse._recorder import lifecycle

    if not lifecycle.start(torch, address):
        raise RuntimeError("its recorder has ended or belongs to another user")


def _attach(torch: ModuleType, plugins: list[ModuleType]) -> None:
    address = os.environ.get("TORCHPULSE_SOCKET")
    if address:
        try:
            _record(torch, address)
        except Exception as error:
            print(f"torchpulse: this process is not recorded: {error}", file=sys.stderr)
    for plugin in plugins:
        if hasattr(plugin, "attach"):
            plugin.attach(torch)
