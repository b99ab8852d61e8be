"""The scores as lines of progress, as Markdown and as JSON."""

from __future__ import annotations

import re
from typing import Any

from .judging import GAIN_TOLERANCE, Finding, Score, warnings

_LINES = {"fault": "yes", "shows": "where it shows", "wrong": "**no**", None: ""}
_TOTALS = ["Group", "Right cause", "Right line", f"Gain within {GAIN_TOLERANCE:.0%}", "Sound, and no warning"]
_FAULTS = ["Fault", "First finding", "Cause", "Line", "Predicted", "Measured", "Error", "Warnings after the fix"]
_SOUND = ["Sound script", "Warnings", "Info", "Called healthy"]


def progress(score: Score) -> str:
    """A line, and after a miss what torchpulse said."""
    outcome = f"skipped, as {score.skipped}" if score.skipped else "; ".join(score.misses) or "right"
    lines = [f"{score.case.label:<44}{score.elapsed_s:>5.1f} s  {outcome}"]
    if score.misses and not score.error:
        lines += [f"    {score.verdict}", *(f"    {_described(finding)}" for finding in score.findings[:3])]
        after_fix = score.findings_after_fix or []
        lines += [f"    after the fix: {_described(finding)}" for finding in after_fix if warnings([finding])]
    return "\n".join(lines)


def markdown(scores: list[Score]) -> str:
    groups = _groups_that_ran(scores)
    parts = [_table(_TOTALS, [_totals(group, members) for group, members in groups.items()])]
    parts += [f"### `{group}`\n\n{_section(members)}" for group, members in groups.items()]
    return "\n\n".join(parts)


def updated_page(page: str, scores: list[Score]) -> str:
    """`page`, with a new row of totals and a new table for each group that ran. The other groups keep theirs."""
    for group, members in _groups_that_ran(scores).items():
        start = f"<!-- scores: {group} -->\n"
        table = re.search(f"{re.escape(start)}(.*?)<!-- end -->", page, re.DOTALL)
        if not table:
            raise ValueError(f"the page has no place for the group {group}; add `{start.strip()}` and `<!-- end -->`")
        page = f"{page[: table.start(1)]}{_section(members)}\n{page[table.end(1) :]}"
        lines = page.split("\n")
        page = "\n".join(_row(_totals(group, members)) if line.startswith(f"| `{group}` |") else line for line in lines)
    return page


def as_json(score: Score) -> dict[str, Any]:
    judged = bool(score.case.findings) and not score.skipped and not score.error
    return {
        "case": score.case.label,
        "source": score.case.source,
        "skipped": score.skipped,
        "misses": score.misses,
        "right_cause": score.wrong_cause is None if judged else None,
        "line": score.line if judged else None,
        "predicted_gain": score.predicted_gain,
        "measured_gain": score.measured_gain,
        "verdict": score.verdict,
        "findings": score.findings,
        "findings_after_fix": score.findings_after_fix,
        "elapsed_s": round(score.elapsed_s, 1),
    }


def _groups_that_ran(scores: list[Score]) -> dict[str, list[Score]]:
    groups = dict.fromkeys(score.case.group for score in scores if not score.skipped)
    return {group: [score for score in scores if score.case.group == group] for group in groups}


def _section(scores: list[Score]) -> str:
    ran = [score for score in scores if not score.skipped]
    machines = dict.fromkeys(score.machine for score in ran if score.machine)
    remarks = [f"Run on {', and on '.join(machines)}."] if machines else []
    remarks += [f"`{score.case.name}` was skipped, as {score.skipped}." for score in scores if score.skipped]
    parts = [
        _table(_FAULTS, [_fault_row(score) for score in ran if score.case.findings]),
        _table(_SOUND, [_sound_row(score) for score in ran if not score.case.findings]),
        "\n".join(remarks),
    ]
    return "\n\n".join(filter(None, parts))


def _described(finding: Finding) -> str:
    location = finding["location"]
    place = f" at {location['file'].rpartition('/')[2]}:{location['line']}" if location else ""
    return f"{finding['severity']} {finding['id']}{place}: {finding['evidence']} {finding['advice']}"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(head: list[str], rows: list[list[str]]) -> str:
    """A column that no row fills is left out, except in the totals, whose rows are replaced one by one."""
    kept = [column for column in range(len(head)) if head is _TOTALS or any(row[column] for row in rows)]
    lines = [_row([row[column] for column in kept]) for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(kept) + "|", *lines[1:]]) if rows else ""


def _totals(group: str, scores: list[Score]) -> list[str]:
    def count(results: list[bool]) -> str:
        return f"{sum(results)} of {len(results)}" if results else ""

    faults = [score for score in scores if score.case.findings and not score.skipped]
    sound = [not score.misses for score in scores if not score.case.findings and not score.skipped]
    sound += [not warnings(score.findings_after_fix) for score in faults if score.findings_after_fix is not None]
    return [
        f"`{group}`",
        count([score.wrong_cause is None for score in faults]),
        count([score.line != "wrong" for score in faults if score.line]),
        count([score.gain_is_right for score in faults if score.gain_is_due]),
        count(sound),
    ]


def _fault_row(score: Score) -> list[str]:
    def times(gain: float | None) -> str:
        return f"{gain:.2f}x" if gain else ""

    name = f"`{score.case.name}`"
    error = "**no gain**" if score.gain_is_due else ""
    if score.gain_error is not None:
        error = f"{score.gain_error:+.0%}" if score.gain_is_right else f"**{score.gain_error:+.0%}**"
    return [
        f"[{name}]({score.case.source})" if score.case.source else name,
        "**did not run**" if score.error else f"`{score.first['id']}`" if score.first else "none",
        "**no**" if score.wrong_cause else "yes",
        _LINES[score.line],
        times(score.predicted_gain),
        times(score.measured_gain),
        error,
        "" if score.findings_after_fix is None else _warned(score.findings_after_fix),
    ]


def _sound_row(score: Score) -> list[str]:
    info = [finding["id"] for finding in score.findings if not warnings([finding])]
    found = "**did not run**" if score.error else _warned(score.findings)
    return [f"`{score.case.name}`", found, _ids(info), "yes" if score.is_called_healthy else "no"]


def _warned(findings: list[Finding]) -> str:
    return f"**{_ids(warnings(findings))}**" if warnings(findings) else "none"


def _ids(ids: list[str]) -> str:
    return ", ".join(f"`{id}`" for id in dict.fromkeys(ids))
