"""scripts/demo on a Mac made of stub programs: it finds a Python that will do, and says why when it stops."""

import shutil
import sys

import pytest
from conftest import ROOT

# Runs the script's own question about a Python, as that release on that processor.
PYTHON = """#!/bin/sh
case $1 in
-c) code=$2; shift 2; exec {real} -S -c "import platform, sys
sys.version_info, platform.machine = {version}, lambda: '{machine}'
$code" "$@" ;;
-m) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" && cp "$STUBS"/* "$4/bin" && touch "$4/pyvenv.cfg" ;;
*) echo Python ;;
esac
"""
PIP = """#!/bin/sh
if [ "$1" = "$FAILING" ]; then printf "$WORDS"; exit 2; fi
mkdir -p dist && touch dist/torchpulse-0.whl
"""
TOOLS = "cksum cp cut dirname find grep ls mkdir rm tail tee touch".split()
APPLES, INTEL, GOOD = ((3, 9, 6), "arm64"), ((3, 12, 1), "x86_64"), ((3, 13, 2), "arm64")


def program(mac, path, text):
    mac.write(path, text).chmod(0o755)


def python_at(mac, path, kind):
    program(mac, path, PYTHON.format(real=sys.executable, version=kind[0], machine=kind[1]))


@pytest.fixture
def mac(project):
    shutil.copytree(ROOT / "scripts", project.folder / "my checkout/scripts")
    for name, line in {
        "bin/uname": "echo Darwin",
        "bin/sysctl": "echo 1",
        "bin/brew": f'[ "$1" = --prefix ] && echo {project.folder}/brew || [ "$FAILING" != brew ]',
        "stubs/torchpulse": 'echo "ran $*"',
    }.items():
        program(project, name, f"#!/bin/sh\n{line}\n")
    program(project, "stubs/pip", PIP)
    for tool in TOOLS:
        (project.folder / "bin" / tool).symlink_to(shutil.which(tool))
    project.env = {"PATH": str(project.folder / "bin"), "STUBS": str(project.folder / "stubs")}
    return project


def demo(mac, status, **env):
    return mac.call([mac.folder / "my checkout/scripts/demo"], status=status, env=env)


@pytest.mark.parametrize(
    "pythons, chosen",
    [
        ({"bin/python3": GOOD, "brew/bin/python3": GOOD}, "bin/python3"),
        ({"bin/python3": APPLES, "brew/bin/python3": GOOD}, "brew/bin/python3"),
        ({"bin/python3": INTEL, "brew/bin/python3": GOOD}, "brew/bin/python3"),
        ({"bin/python3": APPLES, "bin/python3.12": GOOD}, "bin/python3.12"),
    ],
)
def test_the_first_suitable_python_is_chosen(mac, pythons, chosen):
    for path, kind in pythons.items():
        python_at(mac, path, kind)
    result = demo(mac, 0)
    assert f"Creating .venv with {mac.folder / chosen}\n" in result.stderr
    assert result.stdout == "ran run examples/leak.py\n" and "Stopped" not in result.stderr


@pytest.mark.parametrize("named, words", [("python3.9", "python3.9 is Python 3.9"), ("absent", "There is no absent")])
def test_a_named_python_that_will_not_do_is_refused_before_anything_is_installed(mac, named, words):
    python_at(mac, "bin/python3.9", APPLES)
    python_at(mac, "bin/python3", GOOD)
    errors = demo(mac, 1, PYTHON=named).stderr
    assert words in errors and "PYTHON=python3.12" in errors
    assert not (mac.folder / "my checkout/.venv").exists()


@pytest.mark.parametrize("kind, stays", [(APPLES, False), (INTEL, False), (None, False), (GOOD, True)])
def test_only_an_unsuitable_environment_is_replaced(mac, kind, stays):
    python_at(mac, "bin/python3", GOOD)
    demo(mac, 0)
    installed = mac.write("my checkout/.venv/installed", "")
    (mac.folder / "my checkout/.venv/bin/python").unlink()
    if kind:
        python_at(mac, "my checkout/.venv/bin/python", kind)
    assert ("Removing .venv" in demo(mac, 0).stderr) != stays
    assert installed.exists() == stays


@pytest.mark.parametrize(
    "failing, words, shown",
    [
        ("wheel", "no such option: --config-settings", ["no such option", "build/logs/wheel.log"]),
        ("wheel", "ERROR: Package requires a different Python", ["requires a different Python"]),
        ("install", "", ["pip could not install: pip>=22.1"]),
        ("brew", "", ["Stopped, with status 1 from: brew install"]),
    ],
)
def test_no_failure_is_silent(mac, failing, words, shown):
    python_at(mac, "bin/python3", GOOD)
    result = demo(mac, 1, FAILING=failing, WORDS=words)
    assert all(text in result.stderr for text in shown), result.stderr
    assert "ran" not in result.stdout
