"""On a Mac a worker takes seconds to start, and 5 s to stop. Neither advice nor a recipe may make a run slower for it.

The tests count starts, and stops in which PyTorch's wait ran out. A run with none of those has lost no time to them.
"""

import json
import re
import sqlite3

import pytest
from conftest import PYTHON
from simulated import on_simulated_mac

from torchpulse._trial.in_a_loop import is_in_a_loop

# No optimizer, which would double the time that a process takes to start.
COMMON = """
import atexit, json, sys, time
from multiprocessing.popen_spawn_posix import Popen
import torch
from torch.utils.data import DataLoader, Dataset

class Slow(Dataset):
    def __init__(self, length, seconds=0.005):
        self.length, self.seconds = length, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.full((4,), float(index))

def count_workers():
    counts = {"starts": 0, "slow stops": 0}
    launch, wait = Popen._launch, Popen.wait

    def counted_launch(*args):
        counts["starts"] += 1
        launch(*args)

    def counted_wait(process, timeout=None):
        status = wait(process, timeout)
        counts["slow stops"] += status is None
        return status

    Popen._launch, Popen.wait = counted_launch, counted_wait
    atexit.register(lambda: print(json.dumps(counts)))
    return counts

def train(batches):
    for batch in batches:
        model(batch).mean().backward()

def evaluate(batches):
    with torch.no_grad():
        for batch in batches:
            model(batch)

if __name__ == "__main__":
    counts = count_workers()
    options = json.loads(sys.argv[1])
    model = torch.nn.Linear(4, 1)
"""
EVALUATION = """
    validation = DataLoader(Slow(64), batch_size=8, **options)
    for epoch in range(2):
        train(DataLoader(torch.utils.data.TensorDataset(torch.ones(100, 4)), collate_fn=lambda rows: rows[0][0]))
        evaluate(validation)
    train([torch.ones(4)] * 5)
"""
EACH_EPOCH = """
    for epoch in range(3):
        train(DataLoader(Slow(40), batch_size=4, shuffle=True, **options))
"""


@pytest.fixture
def mac(project):
    return on_simulated_mac(project, cpu_slowdown=1)


def run(mac, script, *flags, env=None, **options):
    """The counts, and the findings by id."""
    mac.write("train.py", COMMON + script)
    result = mac.torchpulse("run", *flags, "train.py", json.dumps(options), env=env)
    return json.loads(result.stdout), {finding["id"]: finding for finding in mac.report()["findings"]}


def test_a_short_evaluation_is_told_to_do_without_workers_and_a_long_run_to_keep_them(mac):
    advice = run(mac, EVALUATION)[1]["input-bound"]["advice"]
    now, later = advice.split(" In a run ")
    assert "evaluate less often" in now and "num_workers" not in now and "__main__" in later

    workers = int(re.search(r"num_workers to (\d+)", later)[1])
    counts, findings = run(mac, EVALUATION, num_workers=workers, persistent_workers="persistent_workers=True" in later)
    assert counts == {"starts": workers, "slow stops": 0}
    assert not findings.keys() & {"stalled", "worker-restart"}


def test_a_loader_that_is_made_in_each_epoch_is_told_to_do_without_workers(mac):
    now, later = run(mac, EACH_EPOCH)[1]["input-bound"]["advice"].split(" In a run ")
    assert "make each sample cheaper" in now and "num_workers" not in now
    assert "make the DataLoader once" in later


def test_workers_that_start_and_stop_are_no_stall(mac):
    counts, findings = run(
        mac, EVALUATION, "--out", "torchpulse-runs/it", num_workers=1, env={"TORCHPULSE_STALL_SECONDS": "3"}
    )
    assert counts == {"starts": 2, "slow stops": 2}
    stored = sqlite3.connect(mac.folder / "torchpulse-runs/it/run.db").execute("SELECT json FROM documents").fetchall()
    assert any("_shutdown_workers" in document for (document,) in stored)
    assert "stalled" not in findings
    assert "persistent_workers=True" in findings["worker-restart"]["advice"]


def test_a_recipe_stops_workers_at_once_and_starts_them_again_only_if_they_pay(mac):
    # A short pass could save 20 ms, unless the machine stretches one sleep a hundredfold. The long one saves hours.
    script = """
    validation = DataLoader(Slow(2, 0.01))
    for epoch in range(3):
        train(DataLoader(Slow(4, 0.01), shuffle=True))
        evaluate(validation)
    counts["starts for short passes"] = counts["starts"]
    train(batch for _, batch in zip(range(3), DataLoader(Slow(10**7, 0.01))))
    """
    mac.write("recipe.json", json.dumps({"schema": 1, "settings": {"num_workers": 1, "persistent_workers": True}}))
    counts, _ = run(mac, script, "--recipe", "recipe.json")
    assert counts == {"starts for short passes": 1, "starts": 2, "slow stops": 0}
    workers = next(setting for setting in mac.report()["recipe"] if setting["name"] == "num_workers")
    assert workers["state"] == "partly" and "longer than they save" in workers["reason"]


@pytest.mark.long
def test_code_without_a_file_is_told_to_move_its_dataset(mac):
    mac.torchpulse("run", "--", PYTHON, "-c", COMMON + EACH_EPOCH, "{}")
    advice = next(finding["advice"] for finding in mac.report()["findings"] if finding["id"] == "input-bound")
    assert "into a file" in advice and "__main__" not in advice


@pytest.mark.long
def test_tune_gives_no_workers_to_short_epochs_that_each_make_a_loader(mac):
    mac.write("train.py", COMMON + EACH_EPOCH.replace("Slow(40)", "Slow(280)").replace("range(3)", "range(30)"))
    result = mac.json("tune", "--json", "--only", "num_workers,persistent_workers", "train.py", "{}")
    assert result["settings"] == {} and result["trials"][1]["verdict"] == "slower"


def test_a_trial_can_tell_that_a_loader_is_made_in_a_loop():
    def make():
        return [is_in_a_loop()]

    before = make()
    for in_the_header in make():
        in_the_body = make()
        assert (before, in_the_header, in_the_body) == ([False], False, [True])


@pytest.mark.long
def test_a_recipe_stops_the_scripts_own_workers_at_once_and_does_not_rehearse_for_ever(mac):
    mac.write("recipe.json", json.dumps({"schema": 1, "settings": {"persistent_workers": True}}))
    counts, _ = run(mac, EACH_EPOCH.replace("range(3)", "range(5)"), "--recipe", "recipe.json", num_workers=1)
    assert counts == {"starts": 5 + 3 * 2, "slow stops": 0}
