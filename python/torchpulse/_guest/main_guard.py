"""A worker that is not forked, as on a Mac, first runs all of the script that has no __main__ guard."""

import ast
import linecache
import sys
import traceback


def is_missing() -> bool:
    """Whether the line of the script that is running lies outside the guard."""
    file = getattr(sys.modules["__main__"], "__file__", "")
    stack = traceback.walk_stack(sys._getframe())
    lines = [line for frame, line in stack if (frame.f_code.co_filename, frame.f_code.co_name) == (file, "<module>")]
    statements = ast.parse("".join(linecache.getlines(file))).body if lines else []
    return any(
        not (isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test))
        for statement in statements
        if statement.lineno <= lines[-1] <= (statement.end_lineno or 0)
    )
