"""cmake/fetch.cmake, against an apt repository and a git repository that lie in the test's own folder."""

import hashlib
import shutil

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")


def fetched(project, call):
    """The `folder` that a function of fetch.cmake gives, and what torchpulse_missing() says if that is empty."""
    script = f"""
        cmake_minimum_required(VERSION 3.24)
        include("{ROOT}/cmake/fetch.cmake")
        {call}
        if(NOT folder)
          torchpulse_missing(thing "install it")
        endif()
        file(WRITE result "${{folder}}")
        """
    result = project.call(["cmake", "-P", project.write("fetch.cmake", script)], status=None)
    return (project.folder / (project.folder / "result").read_text() if result.returncode == 0 else None), result.stderr


@pytest.fixture
def apt(project):
    """apt knows one source, which has release 2.10 of libthing-dev. Its hook and its own lists must stay unused."""
    if not shutil.which("apt-get"):
        pytest.skip("needs apt")
    control = "Package: libthing-dev\nVersion: 1:2.10+ds-1\nArchitecture: all\nMaintainer: none\nDescription: a thing\n"
    project.write("package/DEBIAN/control", control).parent.chmod(0o755)
    project.write("package/usr/include/thing.h", "packaged")
    (project.folder / "mirror").mkdir()
    project.call(["dpkg-deb", "--build", "package", "mirror/thing.deb"])
    archive = (project.folder / "mirror/thing.deb").read_bytes()
    digest = hashlib.sha256(archive).hexdigest()
    project.write("mirror/Packages", f"{control}Filename: ./thing.deb\nSize: {len(archive)}\nSHA256: {digest}\n")
    project.write("etc/sources.list", f"deb [trusted=yes] copy:{project.folder}/mirror ./\n")
    project.write("state/status", "")
    settings = f"""
        Dir::Etc "{project.folder}/etc";
        Dir::State "{project.folder}/state";
        Dir::State::status "{project.folder}/state/status";
        APT::Update::Post-Invoke {{ "touch {project.folder}/state/hook"; }};
        """
    project.env["APT_CONFIG"] = str(project.write("apt.conf", settings))
    return project


def test_a_package_is_unpacked_once_and_the_system_is_left_alone(apt):
    folder, _ = fetched(apt, "torchpulse_unpack_package(folder libthing-dev 2.9)")
    assert (folder / "usr/include/thing.h").read_text() == "packaged"
    assert [path.name for path in (apt.folder / "state").iterdir()] == ["status"]
    shutil.rmtree(apt.folder / "mirror")
    assert fetched(apt, "torchpulse_unpack_package(folder libthing-dev 2.9)")[0] == folder


@pytest.mark.parametrize(
    "wanted, reason",
    [("libthing-dev 2.11", "libthing-dev 2.10 is older than 2.11"), ("libother-dev 1", "download libother-dev: 100")],
)
def test_a_package_that_will_not_do_is_refused_with_the_reason(apt, wanted, reason):
    folder, errors = fetched(apt, f"torchpulse_unpack_package(folder {wanted})")
    assert folder is None and reason in errors and "install it" in errors


def test_the_pinned_commit_is_fetched_and_no_other(project):
    git = ["git", "-C", "origin", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    project.call(["git", "init", "origin"])
    for text in ("pinned", "newer"):
        project.write("origin/include/thing.h", text)
        project.call([*git, "add", "."])
        project.call([*git, "commit", "-m", text])
    pinned = project.call([*git, "rev-parse", "HEAD~"]).stdout.strip()
    url = (project.folder / "origin").as_uri()

    folder, _ = fetched(project, f"torchpulse_fetch_commit(folder {url} {pinned})")
    assert (folder / "include/thing.h").read_text() == "pinned"
    for _ in range(2):  # a failed attempt leaves nothing that the next could take for the source
        folder, errors = fetched(project, f"torchpulse_fetch_commit(folder {url} {'1' * 40})")
        assert folder is None and "git" in errors
