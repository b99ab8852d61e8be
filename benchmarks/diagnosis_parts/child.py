"""What a case's process does. As a program it gets ready, says so, and runs the script once its input is closed."""

from __future__ import annotations

import ast
import contextlib
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import NoReturn

SCRIPT_NAME = "train.py"
OUTPUT_NAME = "output.txt"
RUN_NAME = "run"


def import_libraries(script: str) -> None:
    """Runs the script's own imports, which take longer than its training."""
    import torch._dynamo  # noqa: F401 (every optimizer imports it)

    for statement in ast.parse(script).body:
        if isinstance(statement, ast.Import | ast.ImportFrom) and getattr(statement, "module", "") != "common":
            # The script will meet the same error, and report it.
            with contextlib.suppress(Exception):
                exec(ast.unparse(statement), {})


def enter(folder: Path) -> None:
    os.chdir(folder)
    os.dup2(os.open(OUTPUT_NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 1)
    os.dup2(1, 2)


def run_script(recorded: bool) -> NoReturn:
    sys.argv = [SCRIPT_NAME]
    sys.path[0] = os.getcwd()
    status = 1
    try:
        with __import__("torchpulse").record(RUN_NAME, show=False) if recorded else contextlib.nullcontext():
            runpy.run_path(os.path.abspath(SCRIPT_NAME), run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _start_cuda() -> None:
    """Makes the context, and loads cuBLAS and cuDNN."""
    import torch

    image = torch.ones(1, 1, 4, 4, device="cuda")
    torch.conv2d(image @ image, image).item()


def main(folder: str, device: str, mode: str) -> NoReturn:
    ready = os.dup(1)
    enter(Path(folder))
    import_libraries(Path(SCRIPT_NAME).read_text())
    if device == "cuda":
        _start_cuda()
    os.close(ready)
    sys.stdin.read()
    run_script(mode == "recorded")


if __name__ == "__main__":
    main(*sys.argv[1:])
