"""`run` stands where `python` stood, and changes nothing."""

import json
import os
import signal
import subprocess

import pytest
from conftest import EXAMPLES, PYTHON

STOPWATCH_NAMES = "polyfit images full_precision small_batch chatty checkpoints leak cuda_habits healthy".split()

GUEST = """
import atexit, copy, os, pickle, sys, threading
assert "torch" not in sys.modules
os.environ["SET_BEFORE_TORCH"] = "1"
import torch
from torch import nn
import sitecustomize

atexit.register(print, "at exit")
torch.manual_seed(0)
model = nn.Sequential(nn.LazyLinear(8), nn.Dropout(), nn.Linear(8, 1)).to("cpu")
optimizer = torch.optim.Adam(model.parameters())
for x in torch.utils.data.DataLoader(torch.randn(80, 4), batch_size=8, shuffle=True):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item().hex(), f"{loss:.3f}", loss)
twin = pickle.loads(pickle.dumps(copy.deepcopy(model))).eval()
print(torch.equal(twin(x), model.eval()(x)), len(pickle.dumps(model)) // 100, torch.rand(1).item())
print(sys.argv, sys.path, __name__, sitecustomize.OWNER, input(), threading.active_count(), sys.excepthook)
try:
    torch.save(model, "/no/such/folder/model.pt")
finally:
    model(torch.ones(3))
"""


def test_the_script_cannot_tell(project):
    project.write("app/train.py", GUEST)
    project.write("site/sitecustomize.py", "OWNER = 'user'")
    options = {"input": "typed\n", "env": {"PYTHONPATH": str(project.folder / "site")}, "status": 1}
    words = ["app/train.py", "--out", "-h", "--", "a b", ""]
    plain = project.python(*words, **options)
    recorded = project.torchpulse("run", *words, **options)
    assert "at exit" in plain.stdout and "Traceback" in plain.stderr
    assert recorded.stdout == plain.stdout
    assert recorded.stderr.startswith(plain.stderr + "\ntorchpulse · train.py · failed (exit 1)")
    report = project.report()
    assert (report["status"], report["exit_code"], report["steps"]["count"]) == ("failed", 1, 10)
    assert report["setup"]["loaders"][0]["batch_size"] == 8
    assert report["missing"] == []


def check_example(project, name, *words):
    watch = json.loads(project.torchpulse("run", EXAMPLES / f"{name}.py", *words).stdout.splitlines()[-1])
    report = project.report()
    assert report["steps"]["count"] == watch["steps"]
    assert report["loss"]["last"] == watch["loss"]
    assert sum(report["phases"].values()) == pytest.approx(1)
    assert (report["status"], report["dropped_events"], report["missing"]) == ("finished", 0, [])
    return watch, report


def test_a_loop_with_no_module(project):
    _, report = check_example(project, "polyfit", "--steps", "200", "--device", "cpu")
    assert report["steps"]["source"] == "read"
    assert report["gpu"]["busy"] is None and report["memory"]["peak_process_bytes"] > 50e6


@pytest.mark.long
@pytest.mark.parametrize("name", STOPWATCH_NAMES)
def test_every_example_is_bit_identical(project, name):
    watch, _ = check_example(project, name, "--device", "cpu")
    plain = project.python(EXAMPLES / f"{name}.py", "--device", "cpu")
    assert json.loads(plain.stdout.splitlines()[-1])["loss"] == watch["loss"]


def test_a_module_in_a_shell_wrapper_with_workers(project):
    project.write(
        "pkg/train.py",
        """
        import torch
        class Data(torch.utils.data.Dataset):
            transform = torch.nn.Linear(4, 4).requires_grad_(False)
            def __len__(self): return 24
            def __getitem__(self, i): return {"x": self.transform(torch.ones(4)), "i": torch.tensor(i).item()}
        if __name__ == "__main__":
            model = torch.nn.Linear(4, 1)
            for method in ("fork", "spawn"):
                for batch in torch.utils.data.DataLoader(Data(), 4, num_workers=1, multiprocessing_context=method):
                    with torch.no_grad():
                        model(batch["x"])
        """,
    )
    project.torchpulse("run", "--out", "out", "--", "sh", "-c", f"{PYTHON} -m pkg.train; exit 7", status=7)
    report = project.report("out")
    assert (report["steps"]["count"], report["steps"]["source"], report["steps"]["batch_size"]) == (12, "forward", 4)
    assert len(report["ranks"]) == 1 and report["missing"] == []


def test_every_finished_step_survives_kill_9(project):
    project.write(
        "train.py",
        """
        import os, torch
        weight = torch.ones(4, requires_grad=True)
        for step in range(37):
            weight.square().sum().backward()
        os.kill(os.getpid(), 9)
        """,
    )
    project.torchpulse("run", "train.py", status=-signal.SIGKILL)
    report = project.report()
    assert (report["status"], report["signal"], report["exit_code"]) == ("killed", 9, None)
    assert (report["steps"]["count"], report["steps"]["source"]) == (37, "backward")


def test_two_runs_at_once_and_scripts_that_never_train(project):
    project.write("idle.py", "import sys; sys.stdin.read()")
    runs = [project.start("run", "idle.py", stdin=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(2)]
    for run in runs:
        assert "No training steps were found" in run.communicate("")[1]
    assert [run["steps"] for run in project.json("runs", "--json")["runs"]] == [0, 0]
    assert project.torchpulse("runs").stdout.count("finished") == 2


def test_pythons_own_options_and_an_export_to_stdout(project):
    project.write("greet.py", "import sys; print(sys.argv[1:], sys.stdout.write_through)")
    result = project.torchpulse("run", "--out", "out", "-u", "-m", "greet", "--out", "its own")
    assert result.stdout == "['--out', 'its own'] True\n"
    assert project.torchpulse("export", "out", "--to", "csv", "--out", "-").stdout.startswith("step,rank,")


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "gone.py"], "gone.py: no such script"),
        (["run"], "no script given"),
        (["run", "--out", "taken", "ok.py"], "taken already holds a run"),
        (["run", "--out", "ok.py/below", "ok.py"], "cannot create ok.py/below"),
        (["run", "--out", "/proc", "ok.py"], "cannot record in /proc"),
        (["run", "--gpu-timing", "fast", "ok.py"], "auto, kernels, sensors"),
        (["run", "--tensorboard", "ok.py/below", "ok.py"], "ok.py/below"),
        (["run", "-u", "gone.py"], "gone.py: no such script"),
        (["run", "-m"], "-m needs a module"),
        (["run", "-c"], "-c needs Python code"),
        (["run", "--name", "a/b", "ok.py"], "cannot name a run"),
        (["run", "--name", "first", "--out", "taken", "ok.py"], "taken already holds a run"),
        (["delete"], "name the runs to delete"),
        (["delete", ""], "name is empty"),
        (["delete", "taken", "."], "is not a run's folder"),
        (["compare", "taken"], "no second run"),
        (["attach", "1234"], "cannot attach to a running process"),
        (["run", "ok.ipynb"], "torchpulse.record()"),
        (["run", "ok.sh"], "-- bash ok.sh"),
        (["runs", "taken"], "torchpulse report taken"),
        (["report"], "there is no run"),
        (["report", "taken", "--html", "taken/run.db"], "taken/run.db"),
        (["report", "."], "is not a run"),
        (["ok.py"], "torchpulse run ok.py"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(project, words, cause):
    for name in ("ok.py", "ok.ipynb", "ok.sh"):
        project.write(name, "open('ran', 'w')")
    project.torchpulse("run", "--out", "taken", "--", "true")
    before = files_under(project.folder)
    result = project.torchpulse(*words, status=2)
    assert cause in result.stderr and result.stderr.count("\n") == 1 and result.stdout == ""
    assert files_under(project.folder) == before


def test_a_python_without_torch(project):
    project.write("train.py", "import torch")
    project.python("-m", "venv", "--without-pip", "bare")
    result = project.torchpulse("run", "train.py", env={"TORCHPULSE_PYTHON": "bare/bin/python"}, status=2)
    assert "has no PyTorch" in result.stderr and result.stderr.count("\n") == 1
    assert not os.path.exists(project.folder / "torchpulse-runs")
