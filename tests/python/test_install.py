"""The wheel, and an install from git, work away from the checkout."""

import json
import os
import shutil
import site
import sys
import zipfile

import pytest
from conftest import EXAMPLES, ROOT


def install_and_train(project, requirement):
    project.python("-m", "venv", "--without-pip", "env")
    python = project.folder / "env/bin/python"
    project.python("-m", "pip", "--python", python, "install", "--quiet", requirement, timeout=3600)
    packages = next(project.folder.glob("env/lib/*/site-packages"))
    assert [path.name.split("-")[0] for path in packages.glob("*.dist-info")] == ["torchpulse"]
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    for name in ("polyfit.py", "common.py"):
        shutil.copy(EXAMPLES / name, project.folder)
    project.env = {"PATH": f"{python.parent}:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
    project.call(["torchpulse", "run", "polyfit.py", "--steps", "50", "--device", "cpu"])
    assert json.loads(project.call(["torchpulse", "report", "--json"]).stdout)["steps"]["count"] == 50


def test_the_wheel(project):
    wheels = list(ROOT.glob("dist/torchpulse-*.whl"))
    if not wheels:
        pytest.skip("there is no wheel in dist/; scripts/test builds one")
    assert "-cp310-abi3-" in wheels[0].name
    assert "torchpulse/_probe.abi3.so" in zipfile.ZipFile(wheels[0]).namelist()
    install_and_train(project, wheels[0])
    if sys.platform == "linux":
        for program in [project.folder / "env/bin/torchpulse", *project.folder.glob("env/lib/**/_probe.abi3.so")]:
            libraries = {line.split()[0].split(".so")[0] for line in project.call(["ldd", program]).stdout.splitlines()}
            assert {name for name in libraries if name.startswith("lib")} <= {"libc", "libm", "libdl", "libpthread"}


@pytest.mark.long
def test_from_a_git_url(project):
    if project.call(["git", "-C", ROOT, "rev-parse", "--is-shallow-repository"]).stdout.strip() == "true":
        pytest.skip("pip's partial clone of a shallow repository on disk never ends")
    install_and_train(project, f"git+{ROOT.as_uri()}")


@pytest.mark.long
def test_on_a_bare_debian_without_root_or_github(project):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("making a Debian system needs root and debootstrap")
    report = json.loads(project.call([ROOT / "scripts/bare-debian", "root"], timeout=7200).stdout)
    assert (report["status"], report["steps"]["count"]) == ("finished", 200)
