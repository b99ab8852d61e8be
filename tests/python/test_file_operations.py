"""Seeded random file operations in a trial: the real tree stays as it is, and the script sees what it would without."""

import file_operations
import pytest
from conftest import PYTHON, Project
from trials import KERNEL_LEVELS, LEVELS, MOUNTS, contents, in_trial


def planted(folder, seeds):
    for seed in seeds:
        file_operations.plant(folder / str(seed))
    return Project(folder)


def run_in_trial(level, tmp_path, actors, seeds):
    work = planted(tmp_path / "work", seeds)
    before = contents(work.folder)
    lines = in_trial(level, work, PYTHON, file_operations.__file__, actors, *seeds)
    assert contents(work.folder) == before
    return lines


def run_plainly(tmp_path, actors, seeds):
    plain = planted(tmp_path / "plain", seeds)
    before = contents(plain.folder)
    lines = plain.python(file_operations.__file__, actors, *seeds).stdout.splitlines()
    assert contents(plain.folder) != before
    return lines


def some_or_many(some, many):
    return pytest.mark.parametrize(
        "seeds",
        [pytest.param(range(some), id="some"), pytest.param(range(some, many), id="many", marks=pytest.mark.long)],
    )


@some_or_many(8, 100)
@pytest.mark.parametrize("level", KERNEL_LEVELS)
def test_nothing_reaches_the_real_tree(level, tmp_path, seeds):
    lines = run_in_trial(level, tmp_path, "python,any-shell,any-native", seeds)
    assert len(lines) == len(seeds) * (file_operations.STEPS + 1)


@some_or_many(60, 500)
@pytest.mark.parametrize("level", LEVELS)
def test_python_sees_what_it_would_without_protection(level, tmp_path, seeds):
    assert run_in_trial(level, tmp_path, "python", seeds) == run_plainly(tmp_path, "python", seeds)


@some_or_many(15, 150)
@pytest.mark.parametrize("level", MOUNTS)
def test_under_mounts_so_do_the_shell_and_native_code(level, tmp_path, seeds):
    actors = "python,shell,native"
    assert run_in_trial(level, tmp_path, actors, seeds) == run_plainly(tmp_path, actors, seeds)
