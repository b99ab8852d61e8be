"""Runs first in every Python process that torchpulse starts, and then steps aside for the user's own sitecustomize."""

import os
import sys


def _expose_package() -> None:
    from importlib.machinery import ModuleSpec, PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    parent = os.path.dirname(os.path.dirname(here))

    class OwnPackage:
        """Finds the package that belongs to the running executable, and exposes nothing that lies beside it."""

        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
            return PathFinder.find_spec(name, [parent]) if name == "torchpulse" else None

    sys.meta_path.insert(0, OwnPackage)


def _call_startup(name: str) -> None:
    if "TORCHPULSE_SOCKET" in os.environ or "TORCHPULSE_PLUGINS" in os.environ:
        try:
            from torchpulse._launch import startup

            getattr(startup, name)()
        except Exception as error:
            print(f"torchpulse: this process is not recorded: {error}", file=sys.stderr)


def _chain() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_expose_package()
_call_startup("start")
_chain()
# Last, since the user's sitecustomize may be what makes PyTorch importable.
_call_startup("require_torch")
