"""A trial may end in the first epoch, so only the source can say whether the next one will get a new DataLoader."""

import ast
import functools
import linecache
import sys
import traceback

from torchpulse._guest import user_code


def is_in_a_loop() -> bool:
    """Whether any of the script's lines that are now running lies in the body of a loop."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
    return any(line in body for file, line in places if user_code.is_user_file(file) for body in _loop_bodies(file))


@functools.cache
def _loop_bodies(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    return [range(loop.body[0].lineno, (loop.end_lineno or 0) + 1) for loop in loops]
