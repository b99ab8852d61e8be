"""Changes one argument of a library's call, in whichever release the script imports."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from torchpulse._guest import patch


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    def attempt(module: Any) -> None:
        # The release may lack the call, or the module may be only a folder of that name, as wandb leaves.
        with contextlib.suppress(AttributeError, TypeError):
            change(module)

    patch.permanent.when_imported(name, attempt)


def change_argument(module: Any, dotted: str, position: int, keyword: str, change: Callable[[Any], Any]) -> None:
    """`dotted` is "function" or "Class.method". An argument that the caller leaves out stays out."""

    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], change(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = change(kwargs[keyword])
        return original(*args, **kwargs)

    *owners, name = dotted.split(".")
    patch.permanent.wrap(functools.reduce(getattr, owners, module), name, call)
