"""`torchpulse run` on the simulated Mac, against the simulator's truth.

The GPU's time is the same under any load, and the host's is not. So each run has a GPU whose speed leaves no doubt.
"""

import json
import time

import pytest
from conftest import EXAMPLES, Project
from simulated import on_simulated_mac
from training.checks import FOLDER, check_steps, facts_in, steps_of

SLOW_GPU = {"gflops": 5, "bandwidth": 1}
# Example: steps, the Mac, and the first finding with the start of its line.
CASES = {
    "healthy": (25, SLOW_GPU, None, None),
    "full_precision": (20, SLOW_GPU, "full-precision", "loss = cross_entropy"),
    "leak": (50, SLOW_GPU, "memory-growth", "history.append"),
    "chatty": (20, {"gflops": 10, "bandwidth": 2}, "sync-bound", "if hit:"),
    "checkpoints": (25, {**SLOW_GPU, "latency_us": 3000}, "checkpoint-stall", "torch.save"),
    "images": (12, {"cpu_slowdown": 100}, "input-bound", "for images, labels in loader"),
    "small_batch": (1000, {}, "launch-bound", "loss = F.cross_entropy"),
    "polyfit": (1500, {"gflops": 200, "bandwidth": 100}, "launch-bound", ("error = ", "w -= ")),
    # Its model is too small for a GPU, which costs more than its calls to CUDA do.
    "cuda_habits": (
        300,
        {"cpu_slowdown": 1, "gflops": 200, "bandwidth": 100},
        "launch-bound",
        "loss = F.cross_entropy",
    ),
}

# One import of PyTorch serves all of them.
PLAIN_RUNS = """
import contextlib, io, json, runpy, sys
import torch._dynamo
from forked import in_a_fork
from simulated_mac.machine import Machine

def run(script, steps):
    sys.argv = [script, "--steps", str(steps)]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(script, run_name="__main__")
    return json.loads(output.getvalue().splitlines()[-1]) | Machine().own_account()._asdict()

print(json.dumps({name: in_a_fork(run, *words) for name, words in json.loads(sys.argv[1]).items()}))
"""


def python_path(mac, *folders):
    return {"PYTHONPATH": ":".join([mac.env["PYTHONPATH"], *map(str, folders)])}


@pytest.fixture(scope="module")
def plain_runs(tmp_path_factory):
    mac = on_simulated_mac(Project(tmp_path_factory.mktemp("plain")), gflops=1000, bandwidth=1000, cpu_slowdown=1)
    scripts = {name: [str(EXAMPLES / f"{name}.py"), case[0]] for name, case in CASES.items()}
    path = python_path(mac, EXAMPLES, FOLDER.parent, FOLDER.parent / "python")
    return json.loads(mac.python("-c", PLAIN_RUNS, json.dumps(scripts), env=path).stdout)


def record(mac, *words, **options):
    result = mac.torchpulse("run", *words, **options)
    report = mac.report()
    assert (report["device"], report["missing"]) == ({"type": "mps", "name": "Apple M0"}, [])
    return result, report


def line_of(mac, finding):
    place = finding["location"]
    return (mac.folder / place["file"]).read_text().splitlines()[place["line"] - 1].strip()


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] != "info"]


def check_busy(mac, report, steps):
    """The buffers of the steady steps do not run in just the time that the host spends on those steps."""
    origin_s = report["run"]["start_unix_s"] - (time.time() - time.monotonic())
    first, last = steps[report["steps"]["warmup"]], steps[-1]
    start_s, end_s = origin_s + first["start_s"], origin_s + last["start_s"] + last["step_ms"] / 1000
    true_busy = mac.machine.busy(start_s * 1e9, end_s * 1e9)
    assert report["gpu"]["source"] == "command-buffers"
    assert report["gpu"]["busy"] == pytest.approx(true_busy, abs=0.02 + 0.1 / (end_s - start_s))


@pytest.mark.parametrize("name", CASES)
def test_an_example(project, plain_runs, name):
    count, settings, first_finding, its_line = CASES[name]
    mac, plain = on_simulated_mac(project, **settings), plain_runs[name]
    result, report = record(mac, EXAMPLES / f"{name}.py", "--steps", count)
    steps, (truth,) = steps_of(mac), mac.machine.accounts()

    assert report["steps"]["count"] == count
    assert json.loads(result.stdout.splitlines()[-1])["loss"] == plain["loss"] == report["loss"]["last"]
    assert None not in [step["loss"] for step in steps]

    assert report["memory"]["peak_allocated_bytes"] == pytest.approx(truth.peak_allocated_bytes, abs=1024)
    assert report["memory"]["peak_reserved_bytes"] == pytest.approx(truth.driver_bytes, abs=1024)
    held_losses = 256 * count
    assert 0 <= truth.peak_allocated_bytes - plain["peak_allocated_bytes"] <= held_losses + 1024
    check_busy(mac, report, steps)

    habits = [finding["location"]["line"] for finding in problems(report) if finding["id"] == "cuda-only-call"]
    assert habits == ([16, 21, 28] if name == "cuda_habits" else [])
    if first_finding is None:
        assert problems(report) == []
    else:
        assert report["findings"][0]["id"] == first_finding
        assert line_of(mac, report["findings"][0]).startswith(its_line)


# Importing the frameworks costs more than training, so one process trains with each: plainly, and then recorded.
FRAMEWORKS = """
import torchpulse, with_lightning, with_trainer
from workload import show

for name, train in (("trainer", with_trainer.train), ("lightning", with_lightning.train)):
    show(train(["--checkpoints", f"plain-{name}"]))
    with torchpulse.record(name):
        show(train(["--checkpoints", f"recorded-{name}"]))
"""


def test_trainer_and_lightning(project):
    mac = on_simulated_mac(project, cpu_slowdown=1)
    facts = facts_in(mac.python(mac.write("both.py", FRAMEWORKS), env=python_path(mac, FOLDER)).stdout)
    for name, plain, recorded in zip(["trainer", "lightning"], facts[::2], facts[1::2], strict=True):
        assert recorded == plain
        assert mac.report(name)["device"]["type"] == "mps"
        check_steps(mac, name, recorded)


# No optimizer: its import of torch._dynamo would double the cost.
LOOP = """
import torch

model = torch.nn.Linear(64, 64).to("mps")
kept = []
for step in range({steps}):
    output = model(torch.ones({rows}, 64, device="mps"))
    {line}
    output.sum().backward()
"""


def loop(mac, steps, rows, line="pass"):
    return mac.write("train.py", LOOP.format(steps=steps, rows=rows, line=line))


def test_out_of_memory_after_a_leak(project):
    mac, line = on_simulated_mac(project, memory="64MiB", gflops=2), "kept.append(output.detach())"
    result, report = record(mac, loop(mac, 1000, 2048, line), status=1)
    assert "RuntimeError: MPS backend out of memory" in result.stderr
    failure, findings = report["findings"][0], {finding["id"]: finding for finding in problems(report)}
    assert (failure["id"], failure["severity"]) == ("out-of-memory", "critical")
    assert "of the 81.6 MiB that MPS's high watermark allows" in failure["evidence"]
    assert "Memory had been growing by 512 KiB a step" in failure["evidence"]
    assert line_of(mac, findings["memory-growth"]) == line
    assert "growth" in failure["advice"] and "memory-pressure" not in findings


@pytest.mark.parametrize("shown", [1, pytest.param(0, marks=pytest.mark.long)])
def test_each_fallback_is_found_though_pytorch_warns_once(simulated_mac, shown):
    mac, line = simulated_mac, "torch.pdist(output.detach()), output.mode(), output.mode()"
    variables = {"PYTORCH_ENABLE_MPS_FALLBACK": "1", "PYTHONWARNINGS": "" if shown else "ignore"}
    result, report = record(mac, loop(mac, 100, 4, line), env=variables)
    first, second = (finding for finding in problems(report) if finding["id"] == "cpu-fallback")
    assert "aten::_pdist_forward" in first["evidence"] and "in every step" in first["evidence"]
    assert "aten::mode" in second["evidence"] and "2 times a step" in second["evidence"]
    assert line_of(mac, first) == line_of(mac, second) == line
    assert result.stderr.count("will fall back to run on the CPU") == shown


@pytest.mark.long
def test_a_missing_kernel_is_named(simulated_mac):
    _, report = record(simulated_mac, loop(simulated_mac, 10, 4, "step < 5 or output.mode()"), status=1)
    failure = report["findings"][0]
    assert (failure["id"], failure["severity"]) == ("cpu-fallback", "critical")
    assert "aten::mode" in failure["evidence"] and "PYTORCH_ENABLE_MPS_FALLBACK=1" in failure["advice"]


def test_shape_churn(project):
    mac = on_simulated_mac(project, compile_ms=20)
    _, report = record(mac, loop(mac, 60, "1 + step"))
    finding = report["findings"][0]
    assert (finding["id"], finding["severity"]) == ("shape-churn", "warning")
    assert "60 different shapes" in finding["evidence"] and line_of(mac, finding).startswith("output = model")
