"""The cell magic `%%torchpulse`."""

from __future__ import annotations

import ast
import shlex
import sys
from typing import Any


def register_magic(ipython: Any) -> None:
    def record_cell(line: str, cell: str) -> Any:
        """Record this cell, and show where its time and memory went.

        %%torchpulse [--out FOLDER]
        """
        # Not at the top: `import torchpulse` registers the magic, and must load nothing that hooks.
        from torchpulse._api.record_block import Run

        __tracebackhide__ = True
        out = _out_option(line)
        # The blank line stands for the magic's own, so that lines are numbered as the user sees them.
        source = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n")) + ipython.transform_cell(cell)
        file = ipython.compile.cache(source, _running_cell_number(ipython), raw_code=f"%%torchpulse {line}\n{cell}")
        tree = ipython.transform_ast(ipython.compile.ast_parse(source, file))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        with Run(out, show=True):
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
