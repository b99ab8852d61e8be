"""rm, mv, cp, ln, mkdir, rmdir, tee and touch for a trial that calls them through the shell. They see the overlay."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

from torchpulse._sandbox import redirect_file_calls

_LONG_OPTIONS = {
    "--append": "a",
    "--recursive": "r",
    "--archive": "r",
    "--force": "f",
    "--parents": "p",
    "--symbolic": "s",
}


def _remove(path: Path, options: str) -> None:
    if path.is_dir() and not path.is_symlink() and "r" in options:
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok="f" in options)


def _transfer(command: str, source: str, target: str) -> None:
    if os.path.isdir(target):
        target = os.path.join(target, os.path.basename(source.rstrip("/")))
    if command == "mv":
        shutil.move(source, target)
    elif os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _link(source: str, target: str, options: str) -> None:
    is_named_itself = os.path.islink(target) and any(option in options for option in "nht")
    if os.path.isdir(target) and not is_named_itself:
        target = os.path.join(target, os.path.basename(source.rstrip("/")))
    if "f" in options:
        Path(target).unlink(missing_ok=True)
    (os.symlink if "s" in options else os.link)(source, target)


def _tee(paths: list[str], options: str) -> None:
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "ab" if "a" in options else "wb")) for path in paths]
        while chunk := os.read(0, 1 << 16):
            for file in (sys.stdout.buffer, *files):
                file.write(chunk)
                file.flush()


def _run(command: str, options: str, paths: list[str]) -> None:
    if command == "tee":
        _tee(paths, options)
        return
    if command == "ln":
        *sources, target = paths if len(paths) > 1 else (*paths, ".")
        for source in sources:
            _link(source, target, options)
        return
    if command in ("mv", "cp"):
        for source in paths[:-1]:
            _transfer(command, source, paths[-1])
        return
    for path in map(Path, paths):
        if command == "rm":
            _remove(path, options)
        elif command == "mkdir":
            path.mkdir(parents="p" in options, exist_ok="p" in options)
        elif command == "rmdir":
            path.rmdir()
        else:
            path.touch()


def main(command: str, *words: str) -> str | None:
    redirect_file_calls()
    options = "".join(_LONG_OPTIONS.get(w, "") if w[:2] == "--" else w.lower() for w in words if w[:1] == "-")
    try:
        _run(command, options, [word for word in words if word and word[0] != "-"])
    except OSError as error:
        return f"{command}: {error}"
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
