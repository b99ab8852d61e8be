"""`tune`, `doctor`, `bench` and `top` on the simulated Mac, against what it was told to be."""

import subprocess

import pytest
from live_run import eventually, isolate
from simulated import on_simulated_mac

# No optimizer: its import of torch._dynamo would double the cost of each process.
SCRIPT = """
    import itertools, os, sys, torch

    torch.manual_seed(0)
    inputs = torch.randn(128, 128, device="mps")
    model = torch.nn.Linear(128, 128).to("mps")
    for step in itertools.count() if "--until-stopped" in sys.argv else range(60):
        model.zero_grad()
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
        model.weight.data -= model.weight.grad
        if loss.item() < 0 or os.path.exists("stop"):
            break
    print(loss.item())
"""
FLOPS_A_STEP = 2 * 2 * 128**3


def test_tune_finds_the_gain_of_half_precision(project):
    mac = on_simulated_mac(project, gflops=0.1, half_speedup=4, cpu_slowdown=1)
    mac.write("train.py", SCRIPT)
    result = mac.json("tune", "--json", "--only", "precision", "train.py")
    assert result["device"] == {"type": "mps", "name": "Apple M0"}
    assert result["settings"]["precision"] in ("bf16", "fp16") and result["confirmed"]
    # Only the products get faster.
    assert 1.5 < result["speedup"] < 4.5
    assert result["baseline"]["step_ms"] >= FLOPS_A_STEP / 0.1e9 * 1000
    assert result["guard"]["steps"] >= 40 and 0 < result["guard"]["deviation"] < 0.05
    assert 'torch.autocast("mps"' in "\n".join(result["code"])

    mac.torchpulse("run", "--recipe", result["recipe"], "train.py")
    assert [(setting["name"], setting["state"]) for setting in mac.report()["recipe"]] == [("precision", "in-force")]
    work_ns = mac.machine.accounts()[-1].committed_work_ns
    assert work_ns == pytest.approx(60 * FLOPS_A_STEP / 0.1 / 4, rel=0.1)


@pytest.mark.long
def test_tune_recommends_nothing_where_half_precision_is_slower(project):
    mac = on_simulated_mac(project, gflops=0.1, half_speedup=0.7, cpu_slowdown=1)
    mac.write("train.py", SCRIPT)
    result = mac.json("tune", "--json", "--only", "precision", "train.py")
    assert result["settings"] == {} and {trial["verdict"] for trial in result["trials"][1:]} == {"slower"}


@pytest.mark.long
def test_tune_cures_a_macs_habits_and_offers_nothing_of_cuda(project):
    mac = on_simulated_mac(project, gflops=1, half_speedup=1, cpu_slowdown=1)
    habits = "        loss.backward()\n        torch.mps.empty_cache()\n        __import__('gc').collect()\n"
    mac.write("train.py", SCRIPT.replace("        loss.backward()\n", habits))
    result = mac.json("tune", "--json", "--skip", "compile,device", "train.py", "--until-stopped")
    tried = {name: trial for trial in result["trials"] for name in trial["change"]}
    assert result["settings"]["gc_collect"] is False and result["confirmed"]
    assert tried["empty_cache"]["switched"] and not tried["empty_cache"]["detail"].startswith("left out")
    assert not tried.keys() & {"cuda_graphs", "attention", "autograd_multithreading", "cudnn_benchmark"}


def test_doctor_trains_on_the_gpu(simulated_mac):
    result = simulated_mac.json("doctor", "--json")
    assert result["ok"] and result["device"]["type"] == "mps"
    checks = {check["id"]: check for check in result["checks"]}
    assert {"macos-version", "mps-available", "tensor"} <= set(checks)
    assert "on mps" in result["checks"][-1]["detail"] and "the CPU agrees" in result["checks"][-1]["detail"]
    assert sum(account.kernels for account in simulated_mac.machine.accounts()) > 1000


def test_bench_measures_the_speeds_that_the_gpu_has(project):
    mac = on_simulated_mac(project, gflops=2, half_speedup=2, bandwidth=1, memory="1GiB")
    result = mac.json("bench", "--quick", "--json", "--html", "bench.html")
    assert result["device"]["type"] == "mps" and result["matmul_tflops"]["fp64"] is None
    # A busy host can only make the GPU look slower.
    measured = [result["matmul_tflops"][name] * 1000 for name in ("fp32", "fp16", "bf16")] + [result["bandwidth_gb_s"]]
    for figure, true in zip(measured, [2, 4, 4, 1], strict=True):
        assert 0.6 * true < figure <= 1.01 * true
    assert result["sync_latency_us"] >= 100
    resnet, bert, _ = result["models"]
    assert resnet["train_samples_per_s"] or "ran out of time" in resnet["note"]
    assert bert["train_samples_per_s"] is None and bert["note"].startswith("not measured on the GPU")
    assert "M1 Max" in (mac.folder / "bench.html").read_text()


def test_top_shows_a_run_and_its_share_of_the_gpu(project):
    mac = on_simulated_mac(isolate(project), gflops=0.02, cpu_slowdown=1)
    mac.write("train.py", SCRIPT)

    def reading_after_some_steps():
        reading = mac.json("top", "--once", "--json")
        return reading if any(run["steps"] >= 5 for run in reading["runs"]) else None

    with mac.start("run", "train.py", "--until-stopped", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            reading, text = eventually(reading_after_some_steps), mac.torchpulse("top").stdout
        finally:
            mac.write("stop", "")
    assert run.returncode == 0
    (gpu,), (watched,), (truth,) = reading["gpus"], reading["runs"], mac.machine.accounts()
    assert (gpu["name"], watched["device"], watched["pid"]) == ("Apple M0", "mps", truth.pid)
    assert gpu["busy"] > 0.6 and gpu["power_w"] > 1 and gpu["memory_limit_bytes"] == 6 << 30
    assert {process["pid"]: process["busy"] for process in gpu["processes"]}[truth.pid] > 0.6
    assert 0 < watched["allocated_bytes"] <= truth.peak_allocated_bytes
    assert "Apple M0" in text and "train.py on mps" in text
