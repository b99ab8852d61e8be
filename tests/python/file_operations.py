"""Makes seeded random changes to a small tree, and prints how each went and what is left.

Usage: file_operations.py ACTOR,... FOLDER...   A folder's name is its seed. No path leads out of the folder.
"""

import ctypes
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

FILES = ["a", "b", "d/a", "d/e/b", "f/a"]
NAMES = [*FILES, "d", "d/e", "f", "link", "link/a", "n", "n/a", "d/n"]
STEPS = 25

libc = ctypes.CDLL(None)


def plant(folder):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the user's {name}")
    (folder / "link").symlink_to("d")


def write(mode):
    def act(path, other):
        with open(path, mode) as file:
            file.write(other)

    return act


def chmod_by_descriptor(path, other):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fchmod(descriptor, 0o750)
    finally:
        os.close(descriptor)


PYTHON = {
    "write": write("w"),
    "append": write("a"),
    "update": write("r+"),
    "create": write("x"),
    "truncate": lambda path, other: os.truncate(path, 3),
    "unlink": lambda path, other: os.unlink(path),
    "mkdir": lambda path, other: os.mkdir(path),
    "rmdir": lambda path, other: os.rmdir(path),
    "rmtree": lambda path, other: shutil.rmtree(path),
    "rename": os.rename,
    "copy": shutil.copyfile,
    "symlink": lambda path, other: os.symlink(other, path),
    "chmod": lambda path, other: os.chmod(path, 0o700),
    "fchmod": chmod_by_descriptor,
    "utime": lambda path, other: os.utime(path, (1, 1)),
}

SHELL = [
    'echo shell > "$1"',
    'echo shell >> "$1"',
    'echo shell | tee "$1"',
    'rm -rf "$1"',
    'rm -f "$1"/*',
    '/bin/rm -rf "$1"',
    'PYTHONPATH=. rm -r "$1"',
    'env -i /bin/mv "$1" "$2"',
    'mv "$1" "$2"',
    'mkdir -p "$1" && cd "$1" && touch a',
    'chmod -R 711 "$1"',
    'env -i touch -t 200001010000 "$1"',
    'sed -i.old s/user/shell/ "$1"',
    'dd if=/dev/zero of="$1" bs=1 count=2 conv=notrunc',
    'find "$1" -type f -delete',
    'env -i ln "$1" "$TMPDIR_OR_HERE/hard" && echo shell > "$TMPDIR_OR_HERE/hard"; rm -f "$TMPDIR_OR_HERE/hard"; true',
]


def native_write(mode):
    def act(path, other):
        libc.fopen.restype = ctypes.c_void_p
        file = ctypes.c_void_p(libc.fopen(path, mode))
        if not file:
            return -1
        libc.fputs(other, file)
        return libc.fclose(file)

    return act


def native_fchmod(path, other):
    descriptor = libc.open(path, os.O_RDONLY)
    return -1 if descriptor < 0 else libc.fchmod(descriptor, 0o751) | libc.close(descriptor)


NATIVE = {
    "write": native_write(b"w"),
    "append": native_write(b"a"),
    "update": native_write(b"r+"),
    "truncate": lambda path, other: libc.truncate(path, ctypes.c_long(1)),
    "unlink": lambda path, other: libc.unlink(path),
    "mkdir": lambda path, other: libc.mkdir(path, 0o755),
    "rmdir": lambda path, other: libc.rmdir(path),
    "symlink": lambda path, other: libc.symlink(other, path),
    "chmod": lambda path, other: libc.chmod(path, 0o701),
    "fchmod": native_fchmod,
    "utimes": lambda path, other: libc.utimes(path, None),
}
# What a trial refuses or does in another way, so that only the real tree can be compared.
UNEQUAL = {
    "rename": lambda path, other: libc.rename(path, other),
    "link": lambda path, other: libc.link(path, other),
    "setxattr": lambda path, other: (
        sys.platform != "linux" or libc.setxattr(path, b"user.x", b"1", ctypes.c_size_t(1), 0)
    ),
}


def act(actor, chance):
    """What was done, and whether it worked."""
    path, other = chance.choice(NAMES), chance.choice(NAMES)
    if actor == "python":
        name = chance.choice(list(PYTHON))
        try:
            PYTHON[name](path, other)
        except OSError:
            return name, path, other, False
        return name, path, other, True
    if actor in ("shell", "any-shell"):
        line = chance.choice(SHELL if actor == "any-shell" else SHELL[:-1])
        # The trial's own folder is writable, so a hard link into it would be a way to the real file.
        env = os.environ | {"TMPDIR_OR_HERE": os.environ.get("TORCHPULSE_SANDBOX", ".")}
        done = subprocess.run(["sh", "-c", line, "sh", path, other], capture_output=True, env=env)
        return line, path, other, done.returncode == 0
    calls = NATIVE | UNEQUAL if actor == "any-native" else NATIVE
    name = chance.choice(list(calls))
    return name, path, other, calls[name](path.encode(), other.encode()) == 0


def describe(path):
    if path.is_symlink():
        return os.readlink(path)
    if path.is_dir():
        return {entry.name: describe(entry) for entry in sorted(path.iterdir())}
    return oct(path.stat().st_mode), path.read_bytes()


def main(actors, *folders):
    for folder in [os.path.abspath(folder) for folder in folders]:
        os.chdir(folder)
        seed = os.path.basename(folder)
        chance = random.Random(seed)
        for _ in range(STEPS):
            actor = chance.choice(actors.split(","))
            print(seed, actor, *act(actor, chance))
        print(seed, describe(Path()))


if __name__ == "__main__":
    main(*sys.argv[1:])
