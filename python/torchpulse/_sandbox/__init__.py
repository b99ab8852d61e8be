"""Makes an ordinary script work in a trial. src/launch/sandbox.h has the kernel protect the files, and cleans up."""

import os
import posix
import sys

from torchpulse._sandbox import file_calls, imports, libraries, memory_maps, processes, renames, temporary, trackers
from torchpulse._sandbox.overlay import Overlay


def start() -> None:
    root = os.environ["TORCHPULSE_SANDBOX"]
    posix.close(posix.open(f"{root}/attached", os.O_WRONLY | os.O_CREAT, 0o600))
    processes.list_groups(f"{root}/groups")
    trackers.switch_off()
    users_temporary = os.environ["TORCHPULSE_SANDBOX_TMPDIR"]
    if os.environ["TORCHPULSE_SANDBOX_REDIRECT"]:
        overlay = redirect_file_calls()
        imports.redirect(overlay)
        processes.pass_on_redirection()
        libraries.redirect(overlay)
        temporary.redirect(users_temporary, f"{root}/t")
    else:
        renames.copy_where_refused()
        temporary.keep_sockets_short(users_temporary, f"{root}/t")
    memory_maps.defer_copies(began_ns=posix.stat(f"{root}/caches").st_ctime_ns)


def redirect_file_calls() -> Overlay:
    """From now on, what this process changes through `open` and `os` changes in the private copy."""
    root = os.environ["TORCHPULSE_SANDBOX"]
    with open(f"{root}/caches", "rb") as file:
        caches = [os.fsdecode(name) for name in file.read().split(b"\0") if name]
    # The import system writes past the overlay.
    sys.dont_write_bytecode = True
    overlay = Overlay(root, caches)
    file_calls.redirect(overlay)
    return overlay
