"""Keeps the processes that a script starts within its trial."""

import os
import posix
from collections.abc import Callable
from typing import Any

from torchpulse._guest import patch


def list_groups(file: str) -> None:
    """So that those which leave the first group are ended too."""

    def add(pid: int) -> None:
        try:
            line = b"%d\n" % os.getpgid(pid)
            handle = posix.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:  # the process or the trial is over
            return
        os.write(handle, line)
        os.close(handle)

    def add_after(owner: Any, name: str, pid_of: Callable[..., int]) -> None:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            add(pid_of(*args))
            return result

        patch.permanent.wrap(owner, name, call)

    add(0)
    add_after(os, "setsid", lambda: 0)
    add_after(os, "setpgrp", lambda: 0)
    add_after(os, "setpgid", lambda pid, group: pid)
    patch.permanent.when_imported("subprocess", lambda module: add_after(module.Popen, "__init__", lambda p, *_: p.pid))


def pass_on_redirection() -> None:
    """A child Python sees the private copy even if the script gives it an environment of its own."""
    boot = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_boot")
    own = {name: value for name, value in os.environ.items() if name.startswith("TORCHPULSE_SANDBOX")}
    own["TORCHPULSE_PLUGINS"] = "torchpulse._sandbox"

    def completed(given: Any) -> dict[str, str] | None:
        items = (os.environ if given is None else given).items()
        environment = own | {os.fsdecode(name): os.fsdecode(value) for name, value in items}
        paths = [path for path in [environment.get("PYTHONPATH")] if path]
        if boot not in ":".join(paths).split(":"):
            environment["PYTHONPATH"] = ":".join([boot, *paths])
        # Left to inherit, the child also gets what native code has put into the environment.
        return None if given is None and environment == dict(os.environ) else environment

    def start(original: Any, *args: Any, env: Any = None, **kwargs: Any) -> None:
        is_positional = len(args) > 11
        original(*args, **kwargs, **({} if is_positional else {"env": completed(env)}))

    patch.permanent.when_imported("subprocess", lambda module: patch.permanent.wrap(module.Popen, "__init__", start))
