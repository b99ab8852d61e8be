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
    "--no-clobber": "n",
    "--no-dereference": "n",
    "--no-target-directory": "T",
    "--target-directory": "t",
    "--mode": "m",
    "--date": "d",
    "--reference": "r",
}
_TAKING_VALUE = {"cp": "tS", "mv": "tS", "ln": "tS", "mkdir": "m", "touch": "drt"}

Options = dict[str, str]


def _parse(command: str, words: tuple[str, ...]) -> tuple[Options, list[str]]:
    """The options by their letters, and the paths. One that we do not know is taken to have no value."""
    options: Options = {}
    paths: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            paths += rest
        elif not word.startswith("-"):
            paths.append(word)
        else:
            if word.startswith("--"):
                name, _, value = word.partition("=")
                word = "-" + _LONG_OPTIONS[name] + value if name in _LONG_OPTIONS else "-"
            for end, letter in enumerate(word[1:], 2):
                if letter in _TAKING_VALUE.get(command, ""):
                    options[letter] = word[end:] or next(rest, "")
                    break
                options[letter] = ""
    return options, [path for path in paths if path]


def _remove(path: Path, options: Options) -> None:
    if path.is_dir() and not path.is_symlink() and options.keys() & "rR":
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok="f" in options)


def _transfer(command: str, source: str, target: str, options: Options) -> None:
    if os.path.isdir(target) and "T" not in options:
        target = os.path.join(target, os.path.basename(source.rstrip("/")))
    if "n" in options and os.path.isfile(target):
        return
    if command == "mv" and os.path.isdir(target):
        os.rename(source, target)
    elif command == "mv":
        shutil.move(source, target)
    elif os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _link(source: str, target: str, options: Options) -> None:
    is_named_itself = "T" in options or (os.path.islink(target) and options.keys() & "nh")
    if os.path.isdir(target) and not is_named_itself:
        target = os.path.join(target, os.path.basename(source.rstrip("/")))
    if "f" in options:
        Path(target).unlink(missing_ok=True)
    if "r" in options:
        source = os.path.relpath(os.path.realpath(source), os.path.realpath(os.path.dirname(target)))
    (os.symlink if "s" in options else os.link)(source, target)


def _tee(paths: list[str], options: Options) -> None:
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "ab" if "a" in options else "wb")) for path in paths]
        while chunk := os.read(0, 1 << 16):
            for file in (sys.stdout.buffer, *files):
                file.write(chunk)
                file.flush()


def _run(command: str, options: Options, paths: list[str]) -> None:
    if command == "tee":
        _tee(paths, options)
        return
    if command in ("ln", "mv", "cp") and "t" in options:
        paths = [*paths, options["t"]]
    if command == "ln":
        *sources, target = paths if len(paths) > 1 else (*paths, ".")
        for source in sources:
            _link(source, target, options)
        return
    if command in ("mv", "cp"):
        for source in paths[:-1]:
            _transfer(command, source, paths[-1], options)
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
    try:
        _run(command, *_parse(command, words))
    except OSError as error:
        return f"{command}: {error}"
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
