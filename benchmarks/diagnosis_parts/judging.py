"""Compares a run's findings with a case's right answer."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from .cases import Case
from .child import SCRIPT_NAME

Finding = dict[str, Any]

GAIN_TOLERANCE = 0.25


@dataclass
class Score:
    case: Case
    skipped: str | None = None
    error: str | None = None
    machine: str | None = None
    verdict: str = ""
    findings: list[Finding] = field(default_factory=list)
    findings_after_fix: list[Finding] | None = None
    measured_gain: float | None = None
    elapsed_s: float = 0

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def is_called_healthy(self) -> bool:
        return self.verdict.startswith("Healthy")

    @property
    def wrong_cause(self) -> str | None:
        """What is wrong with the first finding's cause, if anything is."""
        first, case = self.first, self.case
        if first is None:
            return "no finding"
        if first["id"] not in case.findings:
            return f"{first['id']} comes first, not {' or '.join(case.findings)}"
        if not warnings([first]):
            return f"{first['id']} is only info"
        text = f"{first['evidence']} {first['advice']}"
        for pattern in case.says:
            if not re.search(pattern, text, re.IGNORECASE):
                return f"{first['id']} does not say /{pattern}/"
        for pattern in case.never_says:
            if re.search(pattern, text, re.IGNORECASE):
                return f"{first['id']} says /{pattern}/"
        return None

    @property
    def line(self) -> str | None:
        """The marker of the first finding's line, or "wrong". None if the case marks no line."""
        if not self.case.fault_lines and not self.case.shown_lines:
            return None
        location = self.first and self.first["location"]
        if not location or PurePath(location["file"]).name != SCRIPT_NAME:
            return "wrong"
        if location["line"] in self.case.fault_lines:
            return "fault"
        return "shows" if location["line"] in self.case.shown_lines else "wrong"

    @property
    def predicted_gain(self) -> float | None:
        return self.first["expected_speedup"] if self.first else None

    @property
    def gain_is_due(self) -> bool:
        return self.case.gain == "required" or (self.case.gain == "optional" and self.predicted_gain is not None)

    @property
    def gain_error(self) -> float | None:
        if self.predicted_gain is None or self.measured_gain is None:
            return None
        return self.predicted_gain / self.measured_gain - 1

    @property
    def gain_is_right(self) -> bool:
        return not self.wrong_cause and self.gain_error is not None and abs(self.gain_error) <= GAIN_TOLERANCE

    @property
    def misses(self) -> list[str]:
        if self.skipped or self.error:
            return [self.error] if self.error else []
        if not self.case.findings:
            return [f"false warning {id}" for id in warnings(self.findings)]
        misses = [self.wrong_cause] if self.wrong_cause else []
        if self.is_called_healthy:
            misses.append("called healthy")
        if self.line == "wrong" and self.first:
            misses.append("wrong line" if self.first["location"] else "no line")
        if self.gain_is_due and not self.gain_is_right and not self.wrong_cause:
            misses.append("no gain" if self.gain_error is None else f"gain off by {self.gain_error:+.0%}")
        return misses + [f"{id} after the fix" for id in warnings(self.findings_after_fix or [])]


def warnings(findings: list[Finding]) -> list[str]:
    return [finding["id"] for finding in findings if finding["severity"] != "info"]
