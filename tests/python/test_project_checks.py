"""The project's own checks are able to fail."""

import shutil
import sys

import pytest
from conftest import ROOT

LIBRARIES = "torchpulse_library(base)\ntorchpulse_library(store base record)\ntorchpulse_library(record store)\n"


@pytest.fixture
def layered(project):
    project.write("CMakeLists.txt", LIBRARIES + "torchpulse_library(tune record)\n")
    project.write("src/base/text.h", "#include <fmt/format.h>\n")
    project.write("src/store/run.h", '#include "base/text.h"\n')
    project.write("src/record/log.cpp", '#include "record/log.h"\n#include "store/run.h"\n')
    project.write("python/torchpulse/_recorder/hooks.py", "from torchpulse import _probe\nfrom .._guest import notes\n")
    return project


def check_layers(project, status):
    return project.call([sys.executable, ROOT / "scripts/check_layers.py", project.folder], status=status).stdout


def test_one_way_includes_and_imports_pass(layered):
    assert check_layers(layered, 0) == ""


@pytest.mark.parametrize(
    "file, text, fault",
    [
        ("src/base/a.h", '#include "store/run.h"', "a.h:1: base/ may not include store/"),
        ("src/store/a.cpp", "#include <record/log.h>", "store/ may not include record/"),
        ("src/tune/deep/a.cpp", '#include "store/run.h"', "tune/ may not include store/"),
        ("src/base/a.h", '#include "../store/run.h"', "base/ may not include ../"),
        ("src/new/a.h", "", "src/new has no torchpulse_library()"),
        ("python/torchpulse/_guest/a.py", "def f():\n  import torchpulse._recorder", "a.py:2: _guest may not import"),
        ("python/torchpulse/_check/a.py", "from .._trial import plugin", "_check may not import _trial"),
        ("python/torchpulse/_guest/a.py", "from torchpulse import step", "_guest may not import __init__"),
        ("python/torchpulse/_new.py", "", "_new is not in PYTHON_LAYERS"),
    ],
)
def test_the_wrong_direction_fails(layered, file, text, fault):
    layered.write(file, text)
    assert fault in check_layers(layered, 1)


def lint_with(project, **exit_codes):
    """Runs scripts/lint with no linters but stand-ins that exit as told."""
    for name, code in exit_codes.items():
        project.write(f"bin/{name}", f"#!/bin/sh\nexit {code}\n").chmod(0o755)
    (project.folder / "bin" / "dirname").symlink_to(shutil.which("dirname"))
    return project.call([ROOT / "scripts/lint", "build"], env={"PATH": str(project.folder / "bin")}, status=None)


def test_a_missing_linter_is_not_reported_as_passed(project):
    result = lint_with(project, ruff=0)
    assert result.returncode == 77
    assert [line for line in result.stdout.splitlines() if "NOT RUN" not in line] == [
        "Passed: ruff check",
        "Passed: ruff format",
    ]


def test_a_failing_linter_fails_whatever_else_is_missing(project):
    result = lint_with(project, ruff=0, mypy=3)
    assert result.returncode == 1 and "FAILED: mypy" in result.stdout
