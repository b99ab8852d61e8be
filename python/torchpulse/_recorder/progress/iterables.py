"""How many turns a `for` loop has, and which one it is in."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import sys
from types import FunctionType
from typing import Any

from torchpulse._recorder.progress import values
from torchpulse._recorder.progress.position import Level
from torchpulse._recorder.progress.values import Scope, Unknown

_UNKNOWN = Level(None)
_ENDLESS = Level(None, endless=True)


def level_of(loop: ast.For, scope: Scope, loader_length: int | None) -> Level:
    """`loader_length` is that of the loader that was started on the loop's line, if one was."""
    return _read(loop.iter, loop.target, scope, loader_length)


def _read(items: ast.expr, target: ast.expr | None, scope: Scope, loader_length: int | None = None) -> Level:
    try:
        if isinstance(items, ast.Call) and not any(isinstance(part, ast.Starred) for part in items.args):
            if (level := _read_call(items, target, scope, loader_length)) is not None:
                return level
        return _of_value(scope.value(items), target, scope)
    except Unknown:
        return _UNKNOWN


def _read_call(call: ast.Call, target: ast.expr | None, scope: Scope, loader_length: int | None) -> Level | None:
    function, parts = scope.value(call.func), call.args
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    targets: list[Any] = list(target.elts) if isinstance(target, ast.Tuple | ast.List) else []
    if function is sys.modules["torch"].utils.data.DataLoader:
        return Level(None, loader_length)
    if function is enumerate and parts:
        number, item = targets if len(targets) == 2 else (None, None)
        level, start = _read(parts[0], item, scope, loader_length), parts[1] if len(parts) > 1 else named.get("start")
        index = _integer(number, scope)
        return (
            level if index is None else dataclasses.replace(level, index=index - (scope.integer(start) if start else 0))
        )
    if function is zip and parts:
        targets = targets if len(targets) == len(parts) else [None] * len(parts)
        return _shortest([_read(part, one, scope) for part, one in zip(parts, targets, strict=True)])
    if function is itertools.islice and len(parts) == 2:
        return _shortest([_read(parts[0], target, scope, loader_length), Level(None, scope.integer(parts[1]))])
    if values.is_one_of(function, (itertools.count, itertools.cycle)):
        return _ENDLESS
    if values.is_bar(function) and parts:
        return _with_total(_read(parts[0], target, scope, loader_length), _integer(named.get("total"), scope))
    if type(function) is FunctionType and function.__name__ in ("trange", "tnrange") and _is_tqdms(function):
        return _read(ast.Call(ast.Name("range"), parts, []), target, scope)
    return None


def _is_tqdms(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] == "tqdm"


def _of_value(items: Any, target: ast.expr | None, scope: Scope) -> Level:
    if type(items) is range:
        number = _integer(target, scope)
        index = items.index(number) if number is not None and number in items else None
        return Level(None, max(0, -((items.start - items.stop) // items.step)), index, repeats=True)
    if values.is_bar(type(items)):
        try:
            level = _of_value(values.attribute(items, "iterable"), target, scope)
        except Unknown:
            level = _UNKNOWN
        total = values.attribute(items, "total")
        return _with_total(level, total if type(total) is int else None)
    return Level(None, values.length(items))


def _integer(node: ast.expr | None, scope: Scope) -> int | None:
    try:
        return None if node is None else scope.integer(node)
    except Unknown:
        return None


def _with_total(level: Level, total: int | None) -> Level:
    """A bar's total is the script's word for what we cannot count ourselves."""
    return dataclasses.replace(level, count=total) if level.count is None and not level.endless else level


def _shortest(levels: list[Level]) -> Level:
    counts = [level.count for level in levels if level.count is not None]
    return Level(
        None,
        min(counts, default=None),
        next((level.index for level in levels if level.index is not None), None),
        at_most=any(level.at_most or (level.count is None and not level.endless) for level in levels),
        endless=all(level.endless for level in levels),
    )
