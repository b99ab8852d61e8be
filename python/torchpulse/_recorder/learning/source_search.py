"""Guesses, from the script's text, at lines that no hook sees."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from typing import Any

from torchpulse._recorder.learning.subjects import Line
from torchpulse._recorder.watchers.variables import user_variables


def matching_lines(pattern: str, files: Iterable[str]) -> list[Line]:
    """Comments and the module's docstring do not count."""
    found = []
    for file in dict.fromkeys(files):
        text = "".join(linecache.getlines(file))
        code = re.sub(r"(?s)(\"\"\"|''').*?\1", lambda match: "\n" * match[0].count("\n"), text)
        lines = enumerate(code.split("\n"), 1)
        found += [(file, number, "") for number, line in lines if re.search(pattern, line.partition("#")[0])]
    return found


def line_that_replaces(model: Any, optimizer_line: Line) -> Line | None:
    """The first after the optimizer's that assigns to the model's variable, or to a part of it."""
    names = "|".join(re.escape(name) for name, value, _ in user_variables() if value is model)
    assigns = rf"^\s*({names})(\.\w+|\[.*?\])*\s*=(?!=)(?!\s*\1\.)"
    lines = matching_lines(assigns, [optimizer_line[0]]) if names else []
    return next((line for line in lines if line[1] > optimizer_line[1]), None)
