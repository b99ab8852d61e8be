"""The syntax of a running function, from its source."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import time
import tokenize
from types import CodeType

_LARGEST_FILE = 1 << 20
# A file that has been saved since may no longer be the code that runs.
_STARTED = time.time()


def statements(code: CodeType) -> list[ast.stmt] | None:
    """The body. None if the source is not at hand, or may have changed."""
    return _statements(code, code.co_filename)


@functools.lru_cache(maxsize=64)
def _statements(code: CodeType, file: str) -> list[ast.stmt] | None:
    lines = _lines(file)
    if not lines:
        return None
    if code.co_name == "<module>":
        return _parsed("".join(lines))
    first = code.co_firstlineno
    last = max((line for _, _, line in code.co_lines() if line), default=first)
    # The last statement may end with brackets on lines of their own.
    while last < len(lines) and lines[last].lstrip().startswith((")", "]", "}")):
        last += 1
    text = "".join(lines[first - 1 : last])
    indented = text[:1].isspace()
    body = _parsed("\n" * (first - 2) + "if 1:\n" + text if indented else "\n" * (first - 1) + text)
    if not body:
        return None
    function = body[0].body[0] if indented and isinstance(body[0], ast.If) else body[0]
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) or function.name != code.co_name:
        return None
    return function.body


def _lines(file: str) -> list[str]:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        cell = linecache.cache.get(file, ())  # a notebook's
        return list(cell[2]) if len(cell) == 4 else []
    if not file.endswith(".py") or status.st_size > _LARGEST_FILE:
        return []
    # A debugger writes a notebook's cell to a file, whose name holds a hash of the text.
    if status.st_mtime > _STARTED and "ipykernel_" not in file:
        return []
    try:
        with tokenize.open(file) as source:
            return source.readlines()
    except (OSError, SyntaxError, ValueError):
        return []


def _parsed(text: str) -> list[ast.stmt] | None:
    # The parser would warn the user again of an escape such as "\d", or of "1if".
    quiet = re.sub(r"\\(.)", lambda escape: escape[0] if escape[1] in "\\'\"" else "_" + escape[1], text)
    quiet = re.sub(r"\b(\d+)(if|else|and|or|for|in|is|not)\b", r"\1 \2", quiet)
    try:
        return ast.parse(quiet).body
    except (SyntaxError, ValueError, RecursionError):
        return None
