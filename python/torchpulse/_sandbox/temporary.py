"""Sends the files that `tempfile` names to the sandbox's own folder, where native code may write too."""

from typing import Any

from torchpulse._guest import patch
from torchpulse._sandbox.arguments import change_argument, when_imported

# DataLoader workers make sockets below the temporary folder, and hang if a path is too long.
_LONGEST_FOLDER = 103 - len("/pymp-12345678/listener-12345678")


def redirect(users: str, own: str) -> None:
    """Named places under the user's temporary folder stay there, and are protected like any other."""
    usual = (None, users, "/tmp")  # multiprocessing names the last for its sockets if the user's path is long

    def change(tempfile: Any) -> None:
        patch.permanent.set(tempfile, "tempdir", users)
        change_argument(tempfile, "_sanitize_params", 2, "dir", lambda folder: own if folder in usual else folder)

    when_imported("tempfile", change)


def keep_sockets_short(users: str, own: str) -> None:
    if len(users.encode(errors="replace")) > _LONGEST_FOLDER:
        redirect(users, own)
