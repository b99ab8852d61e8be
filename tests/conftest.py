import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"
EXECUTABLE = os.environ.get("TORCHPULSE_EXECUTABLE") or shutil.which("torchpulse") or str(ROOT / "build/bin/torchpulse")
BUILD = Path(os.environ.get("TORCHPULSE_BUILD") or Path(EXECUTABLE).resolve().parents[1])
PYTHON = os.environ.get("TORCHPULSE_PYTHON", sys.executable)


class Project:
    """A folder in which a user works."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {**os.environ, "TORCHPULSE_PYTHON": PYTHON, "OMP_NUM_THREADS": "1"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def call(self, words, status=0, env=None, timeout=600, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run(
            [str(word) for word in words],
            cwd=self.folder,
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    def torchpulse(self, *words, **options):
        return self.call([EXECUTABLE, *words], **options)

    def python(self, *words, **options):
        return self.call([PYTHON, *words], **options)

    def start(self, *words, **options):
        return subprocess.Popen([EXECUTABLE, *map(str, words)], cwd=self.folder, env=self.env, text=True, **options)

    def json(self, *words, **options):
        return json.loads(self.torchpulse(*words, **options).stdout)

    def report(self, *run):
        return self.json("report", *run, "--json")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def simulated_mac(project):
    from simulated import on_simulated_mac

    return on_simulated_mac(project)
