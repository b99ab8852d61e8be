"""IPython and Jupyter: the cells' source, and the report as a cell's output."""

from __future__ import annotations

import html
import linecache
import os
import sys
from pathlib import Path
from typing import Any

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
