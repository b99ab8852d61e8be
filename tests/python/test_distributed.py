"""Real jobs of two ranks on gloo, all on loopback."""

import socket
import subprocess

import pytest
from conftest import PYTHON
from training.checks import FOLDER, facts_in, steps_of

SCRIPT = FOLDER / "with_ranks.py"
TORCHRUN = [PYTHON, "-m", "torch.distributed.run"]


@pytest.fixture(autouse=True)
def on_loopback(project):
    project.env["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def meeting_place():
    return ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]


def one_node(*arguments):
    return [*TORCHRUN, "--nproc-per-node=2", *meeting_place(), SCRIPT, *arguments]


def run_nodes(project, commands):
    nodes = [project.start("run", *words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for words in commands]
    try:
        return [(node.communicate(timeout=600)[0], node.returncode) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()


def losses_by_rank(output):
    return {facts["rank"]: facts["losses"] for facts in facts_in(output)}


def counts(report):
    return {rank["rank"]: rank["steps"]["count"] for rank in report["ranks"]}


def check_straggler(report, phase):
    (finding,) = [finding for finding in report["findings"] if finding["id"] == "straggler"]
    assert finding["rank"] == 1
    assert f"in {phase}," in finding["evidence"]
    waiting, slow = (rank["phases"] for rank in report["ranks"])
    assert max(waiting, key=waiting.get) == "communication"
    assert max(slow, key=slow.get) == phase
    return finding


def test_two_ranks_have_exact_steps_and_the_slow_one_is_named(project):
    printed = losses_by_rank(project.torchpulse("run", "--", *one_node("--slow-in=data")).stdout)
    report = project.report()
    assert counts(report) == {0: 24, 1: 24}
    location = check_straggler(report, "data")["location"]
    assert SCRIPT.read_text().splitlines()[location["line"] - 1].endswith("# loads")
    steps = steps_of(project)
    assert {rank: [step["loss"] for step in steps if step["rank"] == rank] for rank in (0, 1)} == printed
    lines = project.torchpulse("report").stdout.splitlines()
    assert any("communication" in line and "loss.backward()" in line for line in lines)


# Each rank records itself, so that one job can try every kind, plainly and recorded.
EVERY_KIND = """
import sys

import torch
import torchpulse
from torch._dynamo.utils import counters

sys.path.append(sys.argv[1])
from with_ranks import train

torch.distributed.init_process_group("gloo")


def outcome(kind, slow_in):
    torch._dynamo.reset()
    counters.clear()
    return train(kind, slow_in), counters["frames"]["total"], sum(counters["graph_break"].values())


for kind in sys.argv[2:]:
    plain = outcome(kind, None)
    with torchpulse.record(kind):
        recorded = outcome(kind, "forward")
    assert recorded == plain, (kind, recorded, plain)
torch.distributed.destroy_process_group()
"""


@pytest.mark.long
def test_waiting_is_communication_and_results_are_unchanged(project):
    kinds = ["ddp", "ddp-unused", "fsdp", "fsdp2", "ddp-compiled"]
    script = project.write("kinds.py", EVERY_KIND)
    result = project.call([*TORCHRUN, "--nproc-per-node=2", *meeting_place(), script, FOLDER, *kinds])
    assert "hook for" not in result.stderr
    for kind in kinds:
        report = project.report(kind)
        assert counts(report) == {0: 24, 1: 24}, kind
        check_straggler(report, "forward")


@pytest.mark.long
def test_a_killed_rank_leaves_the_other_whole(project):
    project.torchpulse("run", "--", *one_node("--killed-at=10"), status=1)
    report = project.report()
    assert (report["status"], counts(report)) == ("failed", {0: 10, 1: 10})
    assert all(step["loss"] is not None for step in steps_of(project))


def test_nodes_share_a_folder_also_behind_a_wrapper_and_when_one_is_killed(project):
    words = " ".join(map(str, [*TORCHRUN, '--nnodes 2 --node-rank "$1"', *meeting_place(), SCRIPT]))
    project.write("launch.sh", f"exec {words} --slow-in=data --killed-at=20")
    ends = run_nodes(project, [["--out", "job", "--", "sh", "launch.sh", node] for node in (0, 1)])
    assert [status for _, status in ends] == [1, 1], ends
    report = project.report("job")
    assert (report["status"], counts(report)) == ("failed", {0: 20, 1: 20})
    check_straggler(report, "data")

    first, _ = sorted((project.folder / "job").glob("node-*.db"))
    first.unlink()
    assert list(counts(project.report("job")).values()) == [20]
    assert "Only 1 of 2 ranks" in project.torchpulse("report", "job").stdout


@pytest.mark.long
def test_nodes_with_folders_of_their_own_are_joined(project):
    torchrun = [*TORCHRUN, "--nnodes=2", *meeting_place()]
    ends = run_nodes(project, [["--", *torchrun, f"--node-rank={node}", SCRIPT, "--slow-in=data"] for node in (0, 1)])
    assert [status for _, status in ends] == [0, 0], ends
    folders = sorted(f"torchpulse-runs/{path.name}" for path in (project.folder / "torchpulse-runs").glob("2*"))
    assert f"torchpulse report {' '.join(folders)}" in " ".join(project.torchpulse("report").stdout.split())
    report = project.report(*folders)
    assert (report["status"], counts(report)) == ("finished", {0: 24, 1: 24})
    check_straggler(report, "data")


@pytest.mark.long
@pytest.mark.parametrize("framework", ["accelerate", "trainer"])
def test_accelerate_launch_records_each_rank(project, framework):
    launch = [PYTHON, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--num_machines=1"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    # --multi_gpu is what makes it start the processes without MPI.
    environment = {"ACCELERATE_USE_CPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    recorded = project.torchpulse("run", "--", *launch, FOLDER / f"with_{framework}.py", env=environment)
    assert [facts["steps"] for facts in facts_in(recorded.stdout)] == [12, 12]
    report = project.report()
    assert counts(report) == {0: 12, 1: 12}
    assert all(rank["phases"]["communication"] > 0 for rank in report["ranks"])
    assert [rank["steps"]["batch_size"] for rank in report["ranks"]] == [8, 8]
