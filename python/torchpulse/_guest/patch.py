"""The one way to change a Python attribute of PyTorch or of another library.

The probe's hot hooks do not come through here: they replace C function pointers (src/probe/intercept.h).
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from torchpulse import _probe
from torchpulse._guest import active, imports

_ABSENT = object()
_never_compiled: set[CodeType] = set()
_not_yet_skipped: list[CodeType] = []  # until torch.compile is imported


def use_compiler_check(torch: Any) -> None:
    """From now on `active.is_compiling` is PyTorch's own."""
    check = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    active.is_compiling = check or getattr(torch._utils, "is_compiling", active.is_compiling)
    _skip_once_imported()


def never_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Between graphs, torch.compile would take each frame of `function` for one more to compile."""
    code = function.__code__
    if code not in _never_compiled:
        _never_compiled.add(code)
        _not_yet_skipped.append(code)
        _skip_once_imported()
    return function


def stop_waiting_for_compiler() -> None:
    imports.cancel("torch._dynamo", _skip)


def _skip_once_imported() -> None:
    stop_waiting_for_compiler()
    imports.after_import("torch._dynamo", _skip)


def _skip(dynamo: Any) -> None:
    skip_code = getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None)
    while _not_yet_skipped and skip_code is not None:
        skip_code(_not_yet_skipped.pop())


class Patches:
    """Changes that are undone together. Of two patches on one attribute, the later is the outer."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, value: Any) -> None:
        """`owner.name = value`."""
        original = getattr(owner, name, _ABSENT)
        setattr(owner, name, value)

        def restore() -> None:
            # A wrapper that somebody has wrapped again must stay.
            if getattr(owner, name, _ABSENT) is not value:
                return
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_undo(restore)

    def wrap(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        """`owner.name(...)` becomes `call(original, ...)`, which may change the arguments and the result."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return call(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def around(
        self,
        owner: Any,
        name: str,
        before: Callable[..., Any],
        after: Callable[[Any], object] | None = None,
        ended: Callable[[Any, Any], object] | None = None,
    ) -> None:
        """Observe `owner.name`: call `before(args, kwargs)`, and `after(what that returned)` however the call ends.

        `ended` is called like `after`, and also gets the call's result, or the exception that it raised.
        Neither tracebacks nor torch.compile see the wrapper.
        """
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if active.is_compiling():
                return original(*args, **kwargs)
            token = before(args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                _probe.hide_frame()
                if ended is not None:
                    ended(token, error)
                raise
            else:
                if ended is not None:
                    ended(token, result)
                return result
            finally:
                if after is not None:
                    after(token)

        for function in (wrapper, before, after, ended):
            if hasattr(function, "__code__"):
                never_compiled(function)  # type: ignore[arg-type]
        self.set(owner, name, wrapper)

    def around_if_present(
        self,
        module: Any,
        path: str,
        before: Callable[..., Any],
        after: Callable[[Any], object] | None = None,
        ended: Callable[[Any, Any], object] | None = None,
    ) -> None:
        """The same for "function" or "Class.method", which this release of the module may lack."""
        parent, _, name = path.rpartition(".")
        owner = getattr(module, parent, None) if parent else module
        if hasattr(owner, name):
            self.around(owner, name, before, after, ended)

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        """Call `callback(module)` once the script has imported the module."""
        imports.after_import(name, callback)
        self.on_undo(lambda: imports.cancel(name, callback))

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


# For the life of the process: recipes, trials, `check` and the sandbox.
permanent = Patches()
# Until the recording stops, as at the end of a `with torchpulse.record()` block.
while_recording = Patches()
