"""Lists the process groups of a trial, so that those which leave the first one are ended too."""

import os
import posix
from collections.abc import Callable
from typing import Any

from torchpulse._guest import patch


def list_groups(file: str) -> None:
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
