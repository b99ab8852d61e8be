"""tune as a user runs it. The search's decisions are tested in tests/cpp/tune, where a process costs nothing."""

import json
import os
import signal
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
from trials import contents, without_notices

# The first two scripts do without an optimizer, which doubles the time that a process takes to start.
SLEEPING_LOADER = """
    import os, pathlib, shutil, subprocess, sys, time
    import torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 400

        def __getitem__(self, index):
            time.sleep(0.01)
            return torch.full((4,), index / 400)

    if __name__ == "__main__":
        shutil.rmtree("out")
        os.mkdir("out")
        pathlib.Path("train.log").write_text("new")
        if "--daemon" in sys.argv:
            print("daemon", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        model = torch.nn.Linear(4, 1)
        for step, batch in enumerate(torch.utils.data.DataLoader(Slow(), batch_size=4, shuffle=True)):
            model.zero_grad()
            (model(batch) - 1).square().mean().backward()
            model.bias.data -= 0.02 * model.bias.grad
            time.sleep(0.012)
            if step == 9:
                torch.save(model.state_dict(), "out/model.pt")
                model.load_state_dict(torch.load("out/model.pt"))
                start = time.perf_counter()
        print((time.perf_counter() - start) / 90)
"""

TINY = """
    import argparse, time, torch

    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8)
    size = parser.parse_args().batch_size
    # bfloat16 has too few digits to tell these inputs apart.
    inputs = 1000 + torch.randn(2048, 1)
    model = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(model.weight), torch.nn.init.constant_(model.bias, -1000)
    model.weight.data += 1
    model.weight.requires_grad = False
    with torch.no_grad():  # neither these steps nor this loader are the training's
        first = [model(batch) for batch in torch.utils.data.DataLoader(inputs, batch_size=100)]
    loader = torch.utils.data.DataLoader(inputs, batch_size=size)
    for _, batch in zip(range(60), loader):
        if len(batch) > 16:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GiB, other allocations: 1 GiB)")
        model.zero_grad()
        time.sleep(0.01)
        (model(batch) - (batch - 999.5)).square().mean().backward()
        model.bias.data -= 0.02 * model.bias.grad
"""

HABITS = """
    import gc, torch

    torch.autograd.set_detect_anomaly(True)
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(8)))
    for _ in range(10_000):
        model.zero_grad()
        model(torch.ones(2, 4)).square().mean().backward()
        gc.collect()
"""

# Its outputs differ by less than a step of bfloat16, and its loss will not show that for a long time.
KELVIN = """
    import torch

    model = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(model.weight), torch.nn.init.constant_(model.bias, 200)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    for _ in range(10_000):
        inputs = torch.rand(64, 1) / 2
        optimizer.zero_grad()
        (model(inputs) - (290 + inputs)).square().mean().backward()
        optimizer.step()
"""

FRAMEWORK_DATA = """
    import time, torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 240

        def __getitem__(self, index):
            time.sleep(0.025)
            return {"x": torch.full((4,), index / 240), "labels": torch.ones(1)}

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            outputs = super().forward(x)
            Model.seen = outputs.dtype
            return {"loss": (outputs - labels).square().mean()}
"""

FRAMEWORKS = {
    "trainer": """
        from data import *
        from transformers import Trainer, TrainingArguments

        arguments = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=2,
                                      num_train_epochs=1, learning_rate=0.01, save_steps=25, report_to=[])
        trainer = Trainer(Model(4, 1), arguments, train_dataset=Slow())
        trainer.train()
        print(trainer.state.global_step, Model.seen)
    """,
    "accelerate": """
        from data import *
        from accelerate import Accelerator

        accelerator, model = Accelerator(), Model(4, 1)
        model, optimizer, loader = accelerator.prepare(
            model, torch.optim.AdamW(model.parameters(), 0.01), torch.utils.data.DataLoader(Slow(), 4, shuffle=True))
        for step, batch in enumerate(loader, 1):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if step == 25:
                accelerator.save_state("out")
        print(step, Model.seen)
    """,
    "lightning": """
        from data import *
        import lightning

        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = Model(4, 1)

            def training_step(self, batch):
                return self.model(**batch)["loss"]

            validation_step = training_step

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters(), 0.01)

        trainer = lightning.Trainer(max_epochs=1, limit_val_batches=2, default_root_dir="out")
        trainer.fit(Task(), torch.utils.data.DataLoader(Slow(), 4, shuffle=True), torch.utils.data.DataLoader(Slow()))
        print(f"\\n{trainer.global_step} {Model.seen}")
    """,
}


@pytest.fixture
def sleeper(project):
    project.write("train.py", SLEEPING_LOADER)
    project.write("out/model.pt", "weeks of training")
    project.write("train.log", "an earlier log")
    return project


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return not state.strip() or state.strip().startswith("Z")


def daemons(out):
    lines = [line for log in out.glob("trial-logs/*") for line in log.read_text().splitlines()]
    return [int(line.split()[1]) for line in lines if line.startswith("daemon")]


@pytest.mark.parametrize("file", ["tune_settings_cases.py", "worker_cases.py"])
def test_each_setting(project, file):
    result = project.python(Path(__file__).with_name(file))
    cases = json.loads(result.stdout)
    assert cases and [name for name, passed in cases.items() if not passed] == [], result.stderr


@pytest.mark.parametrize(
    ("file", "more_than"),
    [
        ("graph_cases.py", 30),
        ("graph_loop_cases.py", 30),
        ("graph_value_cases.py", 20),
        ("graph_method_cases.py", 10),
        ("graph_memory_cases.py", 4),
    ],
)
def test_graphs_work_or_fall_back(project, file, more_than):
    faults = json.loads(project.python(Path(__file__).with_name(file)).stdout)
    assert len(faults) > more_than and {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.long
def test_habits_are_cured_by_switching_inside_one_process(project):
    project.write("train.py", HABITS)
    result = project.json("tune", "--json", "--only", "gc_collect,detect_anomaly", "--budget", "90", "train.py")
    assert result["settings"] == {"detect_anomaly": False, "gc_collect": False} and result["speedup_interval"][0] > 1
    assert all(trial["switched"] for trial in result["trials"][1:])
    assert len(list(Path(project.folder, result["recipe"]).parent.glob("trial-logs/*switching.log"))) == 1


@pytest.mark.long
def test_a_floor_that_bfloat16_puts_under_the_loss_is_seen_on_one_batch(project):
    project.write("train.py", KELVIN)
    result = project.json("tune", "--json", "--only", "precision", "train.py")
    [trial] = result["trials"][1:]
    assert trial["verdict"] == "diverged" and "on the same batch, the outputs" in trial["detail"]


def test_a_sleeping_loader_gains_and_nothing_is_damaged(sleeper, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    before = contents(sleeper.folder)
    words = ["--out", out, "--html", out / "tune.html", "--only", "num_workers", "--budget", "150"]
    result = sleeper.json("tune", "--json", *words, "train.py", "--daemon")
    assert result["settings"]["num_workers"] >= 4 and result["speedup"] >= 2 and result["confirmed"]
    assert result["guard"]["steps"] >= 40 and result["guard"]["deviation"] < 1e-4
    assert contents(sleeper.folder) == before
    assert daemons(out) and all(map(is_gone, daemons(out)))
    assert json.loads((out / "tune.json").read_text()) == result
    assert "num_workers" in (out / "tune.html").read_text()

    used = sleeper.torchpulse("run", "--recipe", out / "recipe.json", "train.py")
    assert float(used.stdout) < result["baseline"]["step_ms"] / 2000
    assert "other hardware" not in used.stderr
    assert json.loads((out / "recipe.json").read_text())["tested_loader"] == "Slow, default_collate"


def test_ruinous_precision_and_a_batch_too_large_are_verdicts(project):
    project.write("train.py", TINY)
    result = project.json("tune", "--json", "--only", "precision", "--batch", "--budget", "150", "train.py")
    assert [(trial["change"], trial["verdict"]) for trial in result["trials"][1:]] == [
        ({"precision": "bf16"}, "diverged"),
        ({"batch_size": 16}, "accepted"),
        ({"batch_size": 32}, "out-of-memory"),
    ]
    assert "precision" not in result["settings"] and result["device"]["name"]
    assert result["batch"]["samples_compared"] == 60 * 8
    assert all(size["loss"] > 0 and size["peak_memory_bytes"] > 0 for size in result["batch"]["sizes"][:2])


def test_a_module_without_bytecode_is_compiled_by_the_first_trial_alone(project):
    project.write("library.py", "def scale(): return 1")
    listening = """
        import sys
        sys.addaudithook(lambda event, args: event == "compile" and "library.py" in str(args[1]) and print("compiled"))
        import library
        print("imported", library.scale())
    """
    project.write("train.py", textwrap.dedent(listening) + textwrap.dedent(TINY))
    project.torchpulse("tune", "--out", "tuned", "--only", "precision", "train.py")
    logs = [log.read_text() for log in sorted(project.folder.glob("tuned/trial-logs/*"))]
    assert len(logs) > 1 and all("imported 1" in log for log in logs)
    assert ["compiled" in log for log in logs] == [True] + [False] * (len(logs) - 1)
    assert not list(project.folder.rglob("*.pyc"))


def test_a_script_that_fails_by_itself(project):
    project.write("train.py", "settings = {}\nsettings['rate']\n")
    error = project.torchpulse("tune", "train.py", status=2).stderr
    assert 'train.py", line 2' in error
    assert error.splitlines()[-1] == "torchpulse: the script fails by itself, with no setting changed: KeyError: 'rate'"
    project.write("library.py", "def")
    project.write("train.py", "import library")
    error = project.torchpulse("tune", "train.py", status=2).stderr
    assert [line.split("/")[-1] for line in error.splitlines() if "File " in line] == [
        'train.py", line 1, in <module>',
        'library.py", line 1',
    ]


def test_several_ranks_are_refused_with_what_works(project):
    project.write("train.py", "open('started', 'w')")
    error = project.torchpulse("tune", "train.py", env={"WORLD_SIZE": "2"}, status=2).stderr
    assert "this command starts 2" in error and "torchpulse run --recipe FILE -- torchrun" in error


def test_bad_usage_is_refused_before_any_trial(project):
    project.write("train.py", "")
    project.write("recipe.json", '{"settings": {"workers": 2}}')
    for words, cause in {
        ("tune", "--skip", "compiler"): "'compiler' is not a setting",
        ("tune", "--html", "missing/tune.html"): "cannot write missing/tune.html",
        ("tune", "--out", "train.py"): "cannot create train.py",
        ("run", "--recipe", "recipe.json"): "recipe.json: 'workers' is not a setting",
    }.items():
        [line] = without_notices(project.torchpulse(*words, "train.py", status=2).stderr).splitlines()
        assert cause in line


def test_nothing_outlives_a_killed_search(project):
    project.write("train.py", "import os, time\nprint('daemon', os.getpid())\ntime.sleep(600)")
    with project.start("tune", "--out", "tuned", "train.py", stderr=subprocess.DEVNULL) as tune:
        deadline = time.monotonic() + 60
        while not daemons(project.folder / "tuned") and time.monotonic() < deadline:
            time.sleep(0.05)
        tune.kill()
    [pid] = daemons(project.folder / "tuned")
    while not is_gone(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert is_gone(pid)


@pytest.mark.long
def test_ctrl_c_gives_the_best_so_far(sleeper):
    with sleeper.start("tune", "--out", "tuned", "train.py", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tune:
        next(line for line in tune.stderr if "accepted" in line)
        os.kill(tune.pid, signal.SIGINT)
        text, _ = tune.communicate()
    assert tune.returncode == 0 and "best so far" in text
    assert json.loads((sleeper.folder / "tuned/recipe.json").read_text())["settings"]["num_workers"] >= 4


@pytest.mark.long
def test_spawned_workers_as_on_a_mac(sleeper):
    spawn = "    import torch\n    torch.multiprocessing.set_start_method('spawn', force=True)\n"
    sleeper.write("train.py", SLEEPING_LOADER.replace("    import torch\n", spawn))
    result = sleeper.json("tune", "--json", "--only", "num_workers,persistent_workers", "--budget", "450", "train.py")
    assert result["speedup"] >= 2 and result["settings"]["persistent_workers"]

    sleeper.write("train.py", (sleeper.folder / "train.py").read_text().replace('__name__ == "__main__"', "True"))
    used = sleeper.torchpulse("run", "--recipe", result["recipe"], "train.py")
    assert len(used.stdout.splitlines()) == 1 and "put the training under `if __name__" in used.stderr


@pytest.mark.long
def test_the_scripts_own_batch_flag(project):
    project.write("train.py", TINY)
    result = project.json("tune", "--json", "--only", "pin_memory", "--batch-flag=--batch-size", "train.py")
    assert result["settings"] == {"batch_size": 16}
    project.torchpulse("run", "--recipe", result["recipe"], "train.py")
    assert project.report()["steps"]["batch_size"] == 16


@pytest.mark.long
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks(project, framework):
    project.write("data.py", FRAMEWORK_DATA)
    project.write("train.py", FRAMEWORKS[framework])
    result = project.json("tune", "--json", "--only", "num_workers", "--budget", "240", "train.py")
    assert result["speedup"] >= 2 and result["guard"]["steps"] >= 40
    assert ("dataloader_num_workers" in result["code"][0]) == (framework == "trainer")
    assert not (project.folder / "out").exists()

    recipe = json.loads(Path(project.folder, result["recipe"]).read_text())
    recipe["settings"] |= {"precision": "bf16", "fused_optimizer": True}
    project.write("recipe.json", json.dumps(recipe))
    used = project.torchpulse("run", "--recipe", "recipe.json", "train.py")
    assert used.stdout.splitlines()[-1] == "60 torch.bfloat16"
    assert project.report()["steps"]["mean_ms"] < result["baseline"]["step_ms"] / 1.5


@pytest.mark.long
def test_torchrun_is_tuned_with_one_rank_and_the_recipe_reaches_all(project):
    project.write("data.py", FRAMEWORK_DATA)
    project.write(
        "train.py",
        """
        from data import *
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(Model(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        loader = torch.utils.data.DataLoader(Slow(), 4, sampler=torch.utils.data.DistributedSampler(Slow()))
        for batch in loader:
            optimizer.zero_grad()
            model(**batch)["loss"].backward()
            optimizer.step()
        open(f"rank{torch.distributed.get_rank()}", "w").write(str(loader.num_workers))
        """,
    )
    torchrun = [project.env["TORCHPULSE_PYTHON"], "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr", "127.0.0.1", "--nproc-per-node"]
    assert "this command starts 2" in project.torchpulse("tune", "--", *torchrun, 2, "train.py", status=2).stderr
    result = project.json("tune", "--json", "--only", "num_workers", "--", *torchrun, 1, "train.py")
    project.write("recipe.json", json.dumps({"settings": result["settings"] | {"precision": "fp16"}}))
    used = project.torchpulse("run", "--recipe", "recipe.json", "--", *torchrun, 2, "train.py")
    assert used.stderr.count("precision=fp16 is left out") == 2
    assert [int(file.read_text()) for file in project.folder.glob("rank?")] == [result["settings"]["num_workers"]] * 2
