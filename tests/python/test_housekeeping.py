"""Naming, listing and deleting runs, silencing findings, and --on-finding. One test alone imports PyTorch."""

import json
import os
import shutil
import sqlite3
import subprocess
import time

from conftest import EXECUTABLE, FIXTURES

DAY_S = 86_400


def plant(project, name, days_ago, source="gpu/healthy.db"):
    """A finished run that began so long ago."""
    folder = project.folder / "torchpulse-runs" / name
    folder.mkdir(parents=True)
    shutil.copyfile(FIXTURES / source, folder / "run.db")
    describe(folder, start_unix_ns=int((time.time() - days_ago * DAY_S) * 1e9))
    return folder


def describe(folder, **changes):
    database = sqlite3.connect(folder / "run.db")
    (text,) = database.execute("SELECT json FROM documents WHERE kind = 'run'").fetchone()
    database.execute("UPDATE documents SET json = ? WHERE kind = 'run'", [json.dumps(json.loads(text) | changes)])
    database.commit()
    database.close()


def listed(project):
    return [os.path.basename(run["folder"]) for run in project.json("runs", "--json")["runs"]]


def test_a_name_works_wherever_a_folder_does(project):
    project.write("data/input.txt", "a folder of the same name")
    result = project.torchpulse("run", "--name", "data", "-c", "import sys; print(sys.argv)", "--name", "a b")
    assert result.stdout == "['-c', '--name', 'a b']\n" and "torchpulse report data\n" in result.stderr
    project.torchpulse("run", "--name", "far", "--out", "elsewhere", "--", "true", "--token", "hunter2hunter2")
    assert "already a run called far" in project.torchpulse("run", "--name", "far", "--", "true", status=2).stderr

    assert [project.report(name)["run"]["name"] for name in ("data", "far", "elsewhere")] == ["data", "far", "far"]
    assert project.torchpulse("export", "far", "--to", "csv", "--out", "-").stdout.startswith("step,")
    assert project.json("compare", "data", "far", "--json")["b"]["name"] == "far"
    header, first, second = project.torchpulse("runs").stdout.splitlines()
    assert "DURATION" in header and first.endswith("--name 'a b'") and second.endswith("true --token '***'")
    assert (project.folder / "torchpulse-runs/.gitignore").read_text().endswith("\n*\n")

    project.torchpulse("delete", "data", "torchpulse-runs/far/")
    assert sorted(path.name for path in project.folder.rglob("*")) == [
        ".gitignore",
        "data",
        "input.txt",
        "torchpulse-runs",
    ]


def test_the_latest_runs_are_those_that_began_last(project):
    # The oldest was written last, as a long run is, or a copied one.
    for name, days_ago in (("newest", 1), ("middle", 2), ("oldest", 3)):
        written = time.time() - (0.5 / days_ago) * DAY_S
        os.utime(plant(project, name, days_ago) / "run.db", (written, written))

    def compared(*names):
        result = project.json("compare", *names, "--json")
        return [os.path.basename(result[side]["folder"]) for side in "ab"]

    assert project.report()["run"]["folder"] == "torchpulse-runs/newest"
    assert compared() == ["middle", "newest"]
    assert compared("oldest") == ["oldest", "newest"]
    assert compared("newest") == ["newest", "middle"]


def test_the_list_follows_a_run_that_changes(project):
    first, second = plant(project, "first", 2), plant(project, "second", 1)
    before = project.json("runs", "--json")
    kept = second / ".torchpulse-listing"
    assert kept.exists() and project.json("runs", "--json") == before
    kept.write_bytes(kept.read_bytes()[:-3])
    assert project.json("runs", "--json") == before
    describe(first, start_unix_ns=time.time_ns(), status="failed")
    assert [run["status"] for run in project.json("runs", "--json")["runs"]] == ["finished", "failed"]


def test_delete_spares_live_runs_and_other_files(project):
    shared = plant(project, "shared", 1)
    (shared / "model.pt").write_text("weights")
    foreign = project.folder / "torchpulse-runs/foreign"
    foreign.mkdir()
    sqlite3.connect(foreign / "run.db").execute("CREATE TABLE mine(a)").connection.close()
    describe(plant(project, "remote", 1), status="running", host="another-machine")
    live = project.start("run", "--name", "live", "--", "cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    live.stdin.write("started\n")
    live.stdin.flush()
    live.stdout.readline()

    for name, reason in (("live", "is still being"), ("remote", "may still be"), ("foreign", "is not a run")):
        assert reason in project.torchpulse("delete", "shared", name, status=2).stderr
    assert (shared / "run.db").exists()
    live.communicate("")
    assert "other files stay" in project.torchpulse("delete", "shared", "live").stdout
    assert os.listdir(shared) == ["model.pt"] and sorted(listed(project)) == ["foreign", "remote"]


def test_deleting_by_age_spares_named_runs(project):
    names = [f"2020010{day}-120000-train" for day in (1, 2, 3, 4)]
    plant(project, "baseline", 50)
    for name, days_ago in zip(names, (40, 20, 5, 1), strict=True):
        plant(project, name, days_ago)
    assert project.torchpulse("delete", "--keep", "0", "--dry-run").stdout.count("Would delete") == 4
    project.torchpulse("delete", "--older-than", "10", "--keep", "3")
    assert listed(project) == ["baseline", *names[1:]]
    project.torchpulse("delete", "--older-than", "10")
    assert listed(project) == ["baseline", *names[2:]]
    project.torchpulse("delete", "--keep", "1")
    assert listed(project) == ["baseline", names[3]]


def test_internal_verbs_say_so(project):
    usage = project.torchpulse("--help").stdout
    for verb in ("attach", "confine", "replay", "sensor-process"):
        assert verb not in usage and f"{verb} is internal" in project.torchpulse(verb, "--help").stdout


def test_the_python_beside_torchpulse_may_borrow_its_pytorch(project):
    for name in ("own", "other"):
        project.python("-m", "venv", "--without-pip", name)
    shutil.copy(EXECUTABLE, project.folder / "own/bin")
    packages = next(project.folder.glob("own/lib/*/site-packages"))
    for module in (packages / "torchpulse", "lent/torch", "torch"):
        project.write(f"{module}/__init__.py", "")
    project.env = {"PATH": f"{project.folder}/other/bin"}

    def chosen():
        result = project.call(["own/bin/torchpulse", "run", "-c", "import sys; print(sys.prefix)"])
        return os.path.basename(result.stdout.strip())

    assert chosen() == "other"
    (packages / "lent.pth").write_text(f"{project.folder}/lent\n")
    assert chosen() == "own"


def test_on_finding_hears_of_what_is_not_silenced_while_the_run_goes_on(project):
    project.write("pyproject.toml", '[tool.torchpulse]\nignore = ["stalled"]\n')
    script = "$(touch injected).py"
    project.write(
        script,
        """
        import os, time, torch
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for step in range(20):
            optimizer.zero_grad()
            (weight * float("nan")).sum().backward()
            optimizer.step()
        deadline = time.time() + 120
        while not os.path.exists("heard") and time.time() < deadline:
            time.sleep(0.05)
        print(os.path.exists("heard"))
        """,
    )
    result = project.torchpulse("run", "--wandb", "--on-finding", "cat >> heard; echo noise; exit 7", script)
    assert result.stdout == "True\n" and not (project.folder / "injected").exists()
    assert "noise\ntorchpulse: the --on-finding command exited with 7." in result.stderr
    assert "--wandb sent nothing" in result.stderr
    heard = [json.loads(line) for line in (project.folder / "heard").read_text().splitlines()]
    (finding,) = [finding for finding in heard if finding["id"] == "loss-not-finite"]
    assert (finding["severity"], finding["run"]["status"], finding["run"]["name"]) == ("critical", "running", script)

    # The report goes by what was stored, and not by the file as it is now.
    (project.folder / "pyproject.toml").write_text('[tool.torchpulse]\nignore = ["loss-not-finite"]\n')
    assert "loss-not-finite" in [finding["id"] for finding in project.report()["findings"]]


def test_pyproject_silences_a_finding_of_the_stored_run(project):
    project.write("pyproject.toml", '[tool.torchpulse]\nignore = ["input-bound"]\ntypo = 1\n')
    assert "tool.torchpulse.typo is unknown" in project.torchpulse("run", "--out", "new", "--", "true").stderr
    (text,) = sqlite3.connect(project.folder / "new/run.db").execute("SELECT json FROM documents").fetchone()
    describe(plant(project, "slow", 1, "gpu/images.db"), ignored_findings=json.loads(text)["ignored_findings"])
    report = project.report("slow")
    assert [finding["id"] for finding in report["silenced"]] == ["input-bound"]
    assert "silenced" in report["verdict"] and "Healthy" not in report["verdict"]
    for form in ([], ["--html", "-"]):
        assert "1 finding is silenced: input-bound at " in project.torchpulse("report", "slow", *form).stdout
