"""Runs a command as `tune` and `check` do, at each level of protection that this machine offers."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from conftest import EXECUTABLE, PYTHON

# Root makes its mounts directly, and anyone else in a user namespace, where overlays can do less.
UNPRIVILEGED = "mounts without privilege"
MOUNTS = ["mounts", UNPRIVILEGED] if sys.platform == "linux" else []
REFUSING = "landlock" if sys.platform == "linux" else "seatbelt"
KERNEL_LEVELS = [*MOUNTS, REFUSING]
LEVELS = [*KERNEL_LEVELS, "none"]

# A Python under the protection, with the real PyTorch and not the Mac that `check` pretends.
WITHOUT_CHECK = ["env", "TORCHPULSE_PLUGINS=torchpulse._sandbox", PYTHON]


def contents(folder):
    """All that a command could change about the files."""
    state = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        attributes = os.listxattr(path, follow_symlinks=False) if sys.platform == "linux" else None
        data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        state[path] = (status.st_mode, status.st_mtime_ns, status.st_nlink, attributes, data)
    return state


def without_notices(stderr):
    """Leaves out what is added on a machine whose kernel gives no protection."""
    notices = ("Your files are NOT protected", "Nothing changed in the working folder")
    return "".join(line for line in stderr.splitlines(keepends=True) if not line.startswith(notices))


def _program(level):
    prefix = ["unshare", "--map-user=1000", "--map-group=1000"] if level == UNPRIVILEGED else []
    return [*prefix, "env", f"TORCHPULSE_PROTECTION={level.split()[0]}", EXECUTABLE]


@functools.cache
def _why_missing(level):
    if level == UNPRIVILEGED:
        if os.geteuid() != 0:
            return "the tests run without privilege already"
        if (
            not shutil.which("unshare")
            or subprocess.run([*_program(level), "--version"], capture_output=True).returncode
        ):
            return "unshare cannot make a user namespace"
    with tempfile.TemporaryDirectory() as folder:
        said = subprocess.run([*_program(level), "check", "--", "true"], cwd=folder, capture_output=True, text=True)
    if "is not available here" not in said.stderr:
        return None
    # Only what the system denies is a reason to skip. A canary that died is a fault.
    assert "test write reached" not in said.stderr, said.stderr
    return said.stderr.strip()


def require(level):
    if reason := _why_missing(level):
        pytest.skip(f"no {level}: {reason}")


def torchpulse_at(level, project, *words, **options):
    require(level)
    return project.call([*_program(level), *words], **options)


def in_trial(level, project, *command, **options):
    """The lines that the command prints. It need not use PyTorch, so what `check` makes of it is left out."""
    wrapped = ["sh", "-c", 'echo BEGIN; "$@"; echo "END $?"', "sh", *command]
    said = torchpulse_at(level, project, "check", "--show-output", "--", *wrapped, status=None, **options).stderr
    assert "\nEND 0\n" in said, said
    return said.partition("BEGIN\n")[2].partition("END 0\n")[0].splitlines()
