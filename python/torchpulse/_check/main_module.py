"""What a spawned worker finds of the script: it imports it, and so skips `if __name__ == "__main__":`."""

import ast
import dis
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from torchpulse._check import trace_log
from torchpulse._guest import main_guard
from torchpulse._guest.user_code import is_user_file

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


def user_sources() -> Iterator[str]:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and (file := vars(module).get("__file__")) and is_user_file(file):
            yield "".join(linecache.getlines(file))


def is_unguarded() -> bool:
    # A worker does not import the __main__.py of a package or a folder.
    name = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    return name.rpartition(".")[2] != "__main__" and main_guard.is_missing()


def _bound_by(statements: list[ast.stmt]) -> set[str]:
    code = compile(ast.Module(statements, type_ignores=[]), "<script>", "exec")
    return {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_NAME", "STORE_GLOBAL")}


def guarded_names() -> set[str]:
    """The script's globals that only code under its guard sets, by itself or in a function that is now running."""
    main = vars(sys.modules["__main__"])
    guarded: list[ast.stmt] = []
    others: list[ast.stmt] = []
    for statement in ast.parse("".join(linecache.getlines(main.get("__file__", "")))).body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) in _GUARDS:
            guarded += statement.body
            others += statement.orelse
        else:
            others.append(statement)
    if not guarded:
        return set()
    names = _bound_by(guarded)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals is main:
            names |= {step.argval for step in dis.get_instructions(frame.f_code) if step.opname == "STORE_GLOBAL"}
    return names - _bound_by(others) - set(vars(sys.modules["builtins"]))


@cache
def _globals_by_line(code: CodeType, opname: str) -> dict[int | None, set[str]]:
    line_at = {offset: line for start, end, line in code.co_lines() for offset in range(start, end)}
    found: dict[int | None, set[str]] = {}
    for step in dis.get_instructions(code):
        if step.opname == opname:
            found.setdefault(line_at.get(step.offset), set()).add(step.argval)
    return found


def watch_reads(report: Callable[[str, trace_log.Place], None]) -> None:
    """From now on, reports each guarded name at the first line of the script that reads it."""
    main, missing = vars(sys.modules["__main__"]), guarded_names()

    def at_line(frame: FrameType, event: str, _value: object) -> Any:
        if event == "line":
            for name in _globals_by_line(frame.f_code, "LOAD_GLOBAL").get(frame.f_lineno, set()) & missing:
                missing.discard(name)
                report(name, trace_log.place_of(frame))
            missing.difference_update(_globals_by_line(frame.f_code, "STORE_GLOBAL").get(frame.f_lineno, ()))
        return at_line

    if missing:
        sys.settrace(lambda frame, _event, _value: at_line if frame.f_globals is main else None)
