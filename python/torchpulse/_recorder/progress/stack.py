"""Reads a Position from the training thread's stack."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import math
import sys
from types import CodeType, FrameType

from torchpulse._guest import user_code
from torchpulse._recorder.progress import frameworks, iterables, source, syntax, values
from torchpulse._recorder.progress.position import Level, Limit, Position
from torchpulse._recorder.progress.values import Scope, Unknown
from torchpulse._recorder.watchers.variables import local_variables

_MOST_PLACES = 512
_SUSPENDED = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

# Of the loader that was last started on a line, by the code's id and the line.
_Lengths = dict[tuple[int, int], int | None]


class StackReader:
    def __init__(self, block: FrameType | None) -> None:
        """`block` is entering `with torchpulse.record()`. The loops around that are no part of the run."""
        self._block = (block.f_code, block.f_lineno) if block else (None, 0)
        # By the code's id and the line. Each holds its code, so that the id stays its own.
        self._places: dict[tuple[int, int], tuple[CodeType, syntax.Place, bool]] = {}
        self._lengths: _Lengths = {}

    def note_loader(self, loader: object) -> None:
        """No variable holds one that is made in the `for` line itself, so it is measured as it starts."""
        frame = user_code.user_frame()
        if frame is None or len(self._lengths) >= _MOST_PLACES:
            return
        try:
            length = values.length(loader)
        except Unknown:
            length = None
        self._lengths[id(frame.f_code), frame.f_lineno] = length

    def position(self) -> Position:
        position = Position()
        path: list[object] | None = []
        frames = _frames()
        first = next((index for index, frame in enumerate(frames) if frame.f_code is self._block[0]), 0)
        for frame in frames[first:]:
            if reader := frameworks.reader_for(frame.f_code):
                try:
                    reader(dict(local_variables(frame)).get("self"), position)
                except Unknown:
                    return Position()
                return position
            place, always_reached = self._place(frame)
            if place.conditional or (position.levels and not always_reached):
                path = None
            elif path is not None:
                path.append((id(frame.f_code), frame.f_lineno))
            if place.loops:
                _add_loops(frame, place, self._lengths, position)
            if place.hidden_loop:
                position.levels.append(Level((id(frame.f_code), frame.f_lineno)))
        position.sure_path = None if path is None else tuple(path)
        return position

    def _place(self, frame: FrameType) -> tuple[syntax.Place, bool]:
        code, line = frame.f_code, frame.f_lineno or 0
        if (id(code), line) not in self._places:
            if len(self._places) >= _MOST_PLACES:
                return syntax.Place(hidden_loop=True), False
            block_line = self._block[1] if code is self._block[0] else 0
            self._places[id(code), line] = (code, *_read_place(code, line, block_line))
        return self._places[id(code), line][1:]


def _read_place(code: CodeType, line: int, block_line: int) -> tuple[syntax.Place, bool]:
    if code.co_name.startswith("<") and code.co_name != "<module>":
        return syntax.Place(), False  # a lambda has no loop, and a comprehension's is seen in its caller
    if (body := source.statements(code)) is None:
        return syntax.Place(hidden_loop=True), False
    body = syntax.inside_with(body, line, block_line)
    place = syntax.place_of(body, line)
    if place.loops and code.co_flags & _SUSPENDED:
        return syntax.Place(hidden_loop=True), False  # its caller decides how far it goes
    return place, syntax.is_always_reached(body, line)


def _frames() -> list[FrameType]:
    """From the user's outermost inwards, without Python's and PyTorch's own. A launcher's loops are not the run's."""
    frames: list[FrameType] = []
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        if not user_code.is_runtime_file(file):
            frames.append(frame)
            if user_code.is_user_file(file):
                count = len(frames)
        frame = frame.f_back
    return frames[: count or len(frames)][::-1]


def _scope(frame: FrameType) -> Scope:
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return Scope({}, frame.f_globals)
    own = dict(local_variables(frame))
    # A local variable that cannot be read must not be taken for a global of the same name.
    unread = frozenset(code.co_varnames + code.co_cellvars + code.co_freevars) - own.keys()
    return Scope(own, frame.f_globals).without(unread)


def _add_loops(frame: FrameType, place: syntax.Place, lengths: _Lengths, position: Position) -> None:
    scope, first = _scope(frame), len(position.levels)
    for index, loop in enumerate(place.loops):
        level = Level(None, endless=isinstance(loop, ast.While))
        if isinstance(loop, ast.For):
            level = iterables.level_of(
                loop, scope.without(place.unsettled[index]), lengths.get((id(frame.f_code), loop.lineno))
            )
        position.levels.append(dataclasses.replace(level, key=(id(frame.f_code), loop.lineno)))
    position.shared |= place.shared
    for way in place.exits:
        _add_exit(way, scope, range(first + way.loops.start, first + way.loops.stop), position)
    for holder, rises_first in place.bars if first == 0 else []:
        try:
            bar = scope.value(holder)
            if values.is_bar(type(bar)):
                done, total = values.attribute(bar, "n"), values.attribute(bar, "total")
                if type(done) is int and type(total) is int:
                    position.limits.append(Limit("the bar", done, total, rises_first, range(0), is_bar=True))
        except Unknown:
            continue


def _add_exit(way: syntax.Exit, scope: Scope, levels: range, position: Position) -> None:
    try:
        if not all(scope.is_true(condition) for condition in way.fixed):
            return
        if (counter := way.counter) is not None:
            limit = scope.number(counter.limit)
            end = math.floor(limit) + 1 if counter.strictly else math.ceil(limit)
            value = scope.integer(counter.value)
            return position.limits.append(Limit(counter.name, value, end, counter.rises_first, levels))
    except Unknown:
        pass
    position.other_exits = True
