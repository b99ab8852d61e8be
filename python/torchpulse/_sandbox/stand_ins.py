"""Replaces built-in file calls, wherever a loaded module holds them."""

import builtins
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from torchpulse._guest import patch

# The real calls live in the first two, and the import system keeps its own.
_LEFT_ALONE = ("posix", "_io", "_frozen_importlib", "importlib._bootstrap", "torchpulse._sandbox")

real_open = builtins.open


class _StandIn:
    """Like the built-in that it replaces, and unlike a function, it does not become a method when a class holds it."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call, self._name = call, original.__name__
        self.__module__ = "builtins" if original is real_open else "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(*args, **kwargs)
        except OSError as error:
            if error.filename is not None and args and isinstance(args[0], (str, bytes, os.PathLike)):
                error.filename = os.fspath(args[0])
            raise

    def __reduce__(self) -> str:
        return self._name


def standing_in_for(real: type) -> type:
    """The metaclass of a subclass that takes the name of `real`, whose instances must still pass for its own."""

    class StandsIn(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls.__base__ is real else super().__instancecheck__(instance)

    return StandsIn


def replace_everywhere(calls: dict[Any, Callable[..., Any]]) -> None:
    """`calls` maps each built-in to what is done in its place. A module may hold it under any name, or in a class."""
    stand_ins = {id(original): _StandIn(original, call) for original, call in calls.items()}
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([stand_ins[id(call)] for call in able if id(call) in stand_ins])
    for name, module in list(sys.modules.items()):
        if name.startswith(_LEFT_ALONE):
            continue
        values = list(getattr(module, "__dict__", {}).values())
        for owner in (module, *(value for value in values if isinstance(value, type) and value.__module__ == name)):
            for attribute, value in list(getattr(owner, "__dict__", {}).items()):
                stand_in = stand_ins.get(id(value.__func__ if isinstance(value, staticmethod) else value))
                if stand_in is not None:
                    patch.permanent.set(owner, attribute, stand_in)
