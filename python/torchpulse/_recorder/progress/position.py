"""Where the training thread stands in the loops around a step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Level:
    """One loop."""

    key: object
    count: int | None = None  # of its turns
    index: int | None = None  # of the present turn, from 0
    at_most: bool = False  # what it goes through may run out sooner
    endless: bool = False  # only an exit ends it
    repeats: bool = False  # it counts, so its turns are likely to be alike, as a list of settings' are not


class Limit(NamedTuple):
    """A way out of some loops, which is taken once a counter has come to `end`."""

    name: str
    value: int
    end: int
    rises_first: bool  # after this step, the counter rises before it is tested
    levels: range
    is_bar: bool = False  # it is no way out, but the total that the script has given its progress bar


@dataclass
class Position:
    levels: list[Level] = field(default_factory=list)  # the outermost first
    limits: list[Limit] = field(default_factory=list)
    other_exits: bool = False
    # The lines by which the step is reached, if the source shows one step in each turn of the innermost loop.
    sure_path: tuple[object, ...] | None = None
    shared: bool = False  # other loops inside the outermost may take steps too
