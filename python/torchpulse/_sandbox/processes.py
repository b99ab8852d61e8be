"""Lists the process groups of a trial, so that those which leave the first one are ended too."""

import functools
import os
import posix
from typing import Any

from torchpulse._guest.imports import after_import


def list_groups(file: str) -> None:
    def add(pid: int) -> None:
        try:
            line = b"%d\n" % os.getpgid(pid)
            handle = posix.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:  # the process or the trial is over
            return
        os.write(handle, line)
        os.close(handle)

    def add_after(owner: Any, name: str, pid_of: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            add(pid_of(*args))
            return result

        setattr(owner, name, call)

    add(0)
    add_after(os, "setsid", lambda: 0)
    add_after(os, "setpgrp", lambda: 0)
    add_after(os, "setpgid", lambda pid, group: pid)
    after_import("subprocess", lambda module: add_after(module.Popen, "__init__", lambda p, *_: p.pid))
