"""Reads a case: a script whose docstring and markers hold the right answer. docs/diagnosis.md gives the format."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

_KEYS = ("Source", "Needs", "Finding", "Says", "Never says", "Fix", "Gain", "Afterwards", "Ends")
_FIELD = re.compile(r"([A-Z][a-z]+(?: says)?): (.+)")
_MARKER = re.compile(r"  # (fault|shows)$")


@dataclass(frozen=True, eq=False)
class Case:
    group: str
    name: str
    script: str  # without the docstring and the markers, but with the file's line numbers
    fixed_script: str | None
    source: str | None
    needs: list[str]
    findings: list[str]  # any one of these ids is right; a sound script has none
    says: list[str]
    never_says: list[str]
    fault_lines: list[int]
    shown_lines: list[int]
    gain: str | None  # "required" or "optional"
    sound_after_fix: bool
    ends_in_error: bool

    @property
    def device(self) -> str:
        return next((need for need in self.needs if need in ("cuda", "mps")), "cpu")

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}"


def read_case(path: Path) -> Case:
    text = path.read_text()
    tree = ast.parse(text, path)
    docstring = ast.get_docstring(tree, clean=False)
    if docstring is None:
        raise ValueError(f"{path} has no docstring; begin it with one that says what the case is")
    fields = _fields(path, docstring)
    lines = text.splitlines()
    header = tree.body[0].end_lineno or 0
    markers = {number: found[1] for number, line in enumerate(lines, 1) if (found := _MARKER.search(line))}
    script = "\n" * header + "".join(_MARKER.sub("", line) + "\n" for line in lines[header:])
    if markers and not fields["Finding"]:
        raise ValueError(f"{path} marks a line, but has no `Finding:`; name the finding that is due")
    if fields["Gain"] not in ([], ["required"], ["optional"]) or (fields["Gain"] and not fields["Fix"]):
        raise ValueError(f"{path}: `Gain:` must be `required` or `optional`, and needs a `Fix:` to measure it by")
    return Case(
        group=path.parent.name,
        name=path.stem,
        script=script,
        fixed_script=_fixed(path, script, fields["Fix"]) if fields["Fix"] else None,
        source=next(iter(fields["Source"]), None),
        needs=[need for value in fields["Needs"] for need in value.split(", ")],
        findings=[id for value in fields["Finding"] for id in value.split(" or ")],
        says=fields["Says"],
        never_says=fields["Never says"],
        fault_lines=[number for number, marker in markers.items() if marker == "fault"],
        shown_lines=[number for number, marker in markers.items() if marker == "shows"],
        gain=next(iter(fields["Gain"]), None),
        sound_after_fix=not fields["Afterwards"],
        ends_in_error=bool(fields["Ends"]),
    )


def _fields(path: Path, docstring: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {key: [] for key in _KEYS}
    for line in docstring.splitlines()[1:]:
        if found := _FIELD.fullmatch(line):
            if found[1] not in fields:
                raise ValueError(f"{path} has the unknown key `{found[1]}:`; the keys are {', '.join(_KEYS)}")
            fields[found[1]].append(found[2])
    return fields


def _fixed(path: Path, script: str, fixes: list[str]) -> str:
    for fix in fixes:
        old, arrow, new = fix.partition(" => ")
        if not arrow or script.count(old) != 1:
            raise ValueError(f"{path}: write `Fix: OLD => NEW`, with an OLD that is in the script once, not `{fix}`")
        script = script.replace(old, new)
    return script


def select_cases(folder: Path, names: list[str]) -> list[Case]:
    """Those that `names` has by group, by name or as group/name. All of them if it is empty."""
    cases = [read_case(path) for path in sorted(folder.glob("*/*.py"))]
    if not cases:
        raise ValueError(f"{folder} holds no case; they lie in a folder for each group, as GROUP/NAME.py")
    for name in names:
        if not any(name in (case.group, case.name, case.label) for case in cases):
            groups = ", ".join(sorted({case.group for case in cases}))
            raise ValueError(f"no group or case is called {name}; the groups are {groups}, and --list shows the cases")
    return [case for case in cases if not names or {case.group, case.name, case.label} & set(names)]
