"""IPython and Jupyter: the `%%torchpulse` magic, the cells' source, and the report as a cell's output."""

from __future__ import annotations

import ast
import html
import linecache
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import torchpulse

_MAX_CELLS = 1000
_MAX_CELL_CHARACTERS = 50_000


def shell() -> Any:
    """The running IPython, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def describe() -> dict[str, Any]:
    """A name for the run, and the latest cells, whose source is in no file."""
    ipython = shell()
    if ipython is None:
        return {}
    numbers = list(getattr(ipython.compile, "_filename_map", {}).items())[-_MAX_CELLS:]
    cells = [
        {"file": file, "name": f"In[{number}]", "text": "".join(linecache.getlines(file))[:_MAX_CELL_CHARACTERS]}
        for file, number in numbers
    ]
    notebook = os.environ.get("JPY_SESSION_NAME") or ipython.user_ns.get("__vsc_ipynb_file__") or "notebook"
    return {"name": Path(notebook).stem, "cells": cells}


def display_forms(summary: str, page: str, folder: Path) -> dict[str, str]:
    """The summary shows in every viewer. The page has a frame of its own, which keeps its styles from the notebook."""
    return {
        "text/plain": f"{summary}\nSaved in {folder}",
        "text/html": (
            f'<pre style="line-height:1.25;white-space:pre;overflow-x:auto">{html.escape(summary)}</pre>'
            f'<details><summary style="cursor:pointer;display:list-item">Charts of {html.escape(str(folder))}</summary>'
            f'<iframe title="torchpulse report" sandbox="allow-scripts" srcdoc="{html.escape(page)}"'
            ' style="width:100%;height:720px;border:0"></iframe></details>'
        ),
    }


def register_magic(ipython: Any) -> None:
    def record_cell(line: str, cell: str) -> Any:
        """Record this cell, and show where its time and memory went.

        %%torchpulse [--out FOLDER]
        """
        __tracebackhide__ = True
        out = _out_option(line)
        # The blank line stands for the magic's own, so that lines are numbered as the user sees them.
        source = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n")) + ipython.transform_cell(cell)
        file = ipython.compile.cache(source, _running_cell_number(ipython), raw_code=f"%%torchpulse {line}\n{cell}")
        tree = ipython.transform_ast(ipython.compile.ast_parse(source, file))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        with torchpulse.record(out):
            exec(ipython.compile(tree, file, "exec"), ipython.user_global_ns, ipython.user_ns)
            if last is not None:
                code = ipython.compile(ast.Expression(last.value), file, "eval")
                return eval(code, ipython.user_global_ns, ipython.user_ns)
        return None

    # A semicolon at the cell's end then hides its value, as it does without the magic.
    record_cell._ipython_magic_output_can_be_silenced = True  # type: ignore[attr-defined]
    ipython.register_magic_function(record_cell, "cell", "torchpulse")


def _running_cell_number(ipython: Any) -> int:
    """IPython's releases differ in when they advance their count, but each has just named the cell that calls us."""
    frame: Any = sys._getframe()
    numbers = getattr(ipython.compile, "_filename_map", {})
    while frame is not None and frame.f_code.co_filename not in numbers:
        frame = frame.f_back
    return ipython.execution_count if frame is None else numbers[frame.f_code.co_filename]


def _out_option(line: str) -> str | None:
    match shlex.split(line, comments=True):
        case []:
            return None
        case ["--out", folder]:
            return folder
        case [joined] if joined.startswith("--out="):
            return joined.removeprefix("--out=")
    raise sys.modules["IPython.core.error"].UsageError(f"%%torchpulse takes only --out FOLDER, not {line!r}")
