"""Scores the diagnosis: is a fault's first finding right in cause, line and gain, and is a sound script left in peace?

Prints its progress to stderr and the scores as Markdown to stdout, and exits with 1 after a miss.
See docs/diagnosis.md.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import shutil
import sys
import tempfile
from pathlib import Path

from diagnosis_parts import running, stored, tables
from diagnosis_parts.cases import Case, select_cases
from diagnosis_parts.judging import Score

PAGE = running.ROOT / "docs/diagnosis.md"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="groups or cases; default: all")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    folder = parser.add_mutually_exclusive_group()
    folder.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the scripts, their output and their runs")
    folder.add_argument("--judge", type=Path, metavar="FOLDER", help="run nothing: judge the runs that --keep has left")
    parser.add_argument("--update", action="store_true", help="put the tables into docs/diagnosis.md")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores and findings here")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="measure each gain N times; default: 1")
    parser.add_argument("--fresh", action="store_true", help="record each script with `torchpulse run`; slower")
    parser.add_argument("--cases", type=Path, default=running.CASES, metavar="FOLDER", help="other groups of cases")
    return parser


def check_options(options: argparse.Namespace, cases: list[Case]) -> None:
    if options.repeats < 1:
        raise ValueError("--repeats must be 1 or more")
    if not shutil.which(running.EXECUTABLE):
        raise ValueError("torchpulse is not in PATH; install it, or name it in TORCHPULSE_EXECUTABLE")
    if not (options.judge or options.fresh or importlib.util.find_spec("torchpulse")):
        raise ValueError("this Python cannot import torchpulse; install it, add it to PYTHONPATH, or use --fresh")
    if options.update and not set(options.names) <= {case.group for case in cases}:
        raise ValueError("--update replaces the tables of whole groups; name groups, not cases")
    if options.keep and any((options.keep / case.label).exists() for case in cases):
        raise ValueError(f"{options.keep} already holds runs of these cases; delete them, or name another folder")
    if options.judge and not any((options.judge / case.label).exists() for case in cases):
        raise ValueError(f"{options.judge} holds no run of these cases; name a folder that --keep has filled")


def score_cases(options: argparse.Namespace, cases: list[Case]) -> list[Score]:
    scores = {}
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(options.judge or options.keep or temporary).absolute()
        for case in cases if options.judge else running.run_cases(cases, root, options.repeats, options.fresh):
            scores[case] = stored.read_score(case, root / case.label)
            print(tables.progress(scores[case]), file=sys.stderr, flush=True)
    return [scores[case] for case in cases]


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    try:
        cases = select_cases(options.cases, options.names)
        if options.list:
            print(*(case.label for case in cases), sep="\n")
            return 0
        check_options(options, cases)
        scores = score_cases(options, cases)
        if all(score.skipped for score in scores):
            raise ValueError("every case was skipped")
        print(tables.markdown(scores))
        if options.json:
            options.json.write_text(json.dumps([tables.as_json(score) for score in scores], indent=2) + "\n")
        if options.update:
            PAGE.write_text(tables.updated_page(PAGE.read_text(), scores))
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return int(any(score.misses for score in scores))


if __name__ == "__main__":
    sys.exit(main())
