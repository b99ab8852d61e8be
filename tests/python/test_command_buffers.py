"""The GPU's time from Metal's command buffers, on the simulated Mac. The stand-in's metal.h has the faults."""

import json
import time
from pathlib import Path

import pytest
from conftest import Project
from simulated import on_simulated_mac
from training.checks import notes_of, steps_of

SCRIPT = Path(__file__).with_name("command_buffer_cases.py")
GPU = {"gflops": 2, "bandwidth": 0.5, "cpu_slowdown": 1}
FLOPS_A_STEP = 2 * 2 * 256 * 128 * 128
# Fault: what the run says, and whether the hook gets as far as the script's process.
FAULTS = {
    "no-times": ("Metal gave no true times", False),
    "crash": ("its trial in a child process crashed", False),
    "changed": ("`commit` has changed", False),
    "lose-times": ("most of them came without times", True),
    "bypass": ("far less work than the driver counted", True),
}
# Run: its work, its steps and its fault. Only a longer run can tell that commits go past the hook.
RUNS = {
    "plain": ("half_busy", 70, ""),
    "sound": ("half_busy", 50, ""),
    "fail": ("half_busy", 25, "fail"),
    **{fault: ("half_busy", 70 if fault == "bypass" else 35, fault) for fault in FAULTS},
    "by-hand": ("attention", 10, ""),
    "built-in": ("built_in_attention", 10, ""),
}


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    mac = on_simulated_mac(Project(tmp_path_factory.mktemp("buffers")), **GPU)
    mac.facts = json.loads(mac.python(SCRIPT, json.dumps(RUNS)).stdout)
    return mac


def check_unharmed(mac, facts, steps):
    assert facts["losses"] == mac.facts["plain"]["losses"][:steps]


def true_busy(mac, run, report):
    """With the length of the steady steps, in seconds."""
    steps = steps_of(mac, run)
    origin_s = report["run"]["start_unix_s"] - (time.time() - time.monotonic())
    first, last = steps[report["steps"]["warmup"]], steps[-1]
    start_s, end_s = origin_s + first["start_s"], origin_s + last["start_s"] + last["step_ms"] / 1000
    return mac.machine.busy(start_s * 1e9, end_s * 1e9, mac.facts[run]["pid"]), end_s - start_s


def findings(report, name):
    return [finding for finding in report["findings"] if finding["id"] == name]


def line_at(location):
    assert Path(location["file"]).name == SCRIPT.name
    return SCRIPT.read_text().splitlines()[location["line"] - 1].strip()


def test_the_busy_share_is_that_of_the_virtual_clock(mac):
    report = mac.report("sound")
    check_unharmed(mac, mac.facts["sound"], 50)
    assert mac.facts["sound"]["is_hooked"] and not notes_of(mac, "sound", "hook-failed")
    assert report["gpu"]["source"] == "command-buffers"
    assert report["gpu"]["busy"] == pytest.approx(true_busy(mac, "sound", report)[0], abs=0.02)
    assert not findings(report, "gpu-error")


def test_the_gpus_time_and_its_idle_time_go_to_their_lines(mac):
    report = mac.report("sound")
    gpu = report["gpu"]
    assert gpu["estimated"]
    assert line_at(gpu["lines"][0]["location"]).startswith("loss = (model(inputs)") and gpu["lines"][0]["share"] > 0.9
    (layer,) = gpu["layers"]
    assert (layer["class"], layer["time_ms"]) == ("Linear", pytest.approx(FLOPS_A_STEP / GPU["gflops"] / 1e6, rel=0.1))
    assert gpu["flops_per_s"] * report["steps"]["mean_ms"] / 1000 == pytest.approx(FLOPS_A_STEP, rel=0.01)
    assert "time.sleep(pause_s)" in [line_at(gap["location"]) for gap in gpu["idle"] if gap["location"]]


@pytest.mark.parametrize("fault", FAULTS)
def test_with_a_fault_the_run_is_unharmed_and_says_that_it_takes_the_counters(mac, fault):
    (words, is_hooked), report = FAULTS[fault], mac.report(fault)
    check_unharmed(mac, mac.facts[fault], RUNS[fault][1])
    assert mac.facts[fault]["is_hooked"] == is_hooked
    assert words in " ".join(mac.torchpulse("report", fault).stdout.split())
    assert report["gpu"]["source"] == "sensors"
    # A reading covers 0.2 s or more, and those at the ends of the steady steps reach beyond them.
    busy, length_s = true_busy(mac, fault, report)
    assert report["gpu"]["busy"] == pytest.approx(busy, abs=0.02 + 0.1 / length_s)
    assert report["gpu"]["lines"] == []


def test_a_failed_buffer_that_pytorch_does_not_raise_is_an_error(mac):
    check_unharmed(mac, mac.facts["fail"], 25)
    first = mac.report("fail")["findings"][0]
    assert (first["id"], first["severity"]) == ("gpu-error", "critical")
    assert "did not end in time" in first["evidence"] and "PyTorch raised no error" in first["evidence"]


def test_attention_by_hand_is_named_at_its_lines(mac):
    report = mac.report("by-hand")
    (finding,) = findings(report, "slow-kernels")
    assert line_at(finding["location"]).endswith("# attention")
    assert "scaled_dot_product_attention" in finding["advice"]
    assert all(line_at(line["location"]).endswith("# attention") for line in report["gpu"]["lines"][:3])
    assert report["gpu"]["layers"][0]["name"] == "Sequential.*"

    built_in = mac.report("built-in")
    assert "scaled_dot_product_attention" in line_at(built_in["gpu"]["lines"][0]["location"])
    assert not findings(built_in, "slow-kernels")


def test_asked_for_the_sensors_it_installs_no_hook(mac):
    facts = json.loads(mac.torchpulse("run", "--gpu-timing", "sensors", "--out", "sensed", SCRIPT, 30).stdout)
    check_unharmed(mac, facts, 30)
    assert not facts["is_hooked"] and not notes_of(mac, "sensed", "hook-failed")
    assert mac.report("sensed")["gpu"]["source"] == "sensors"


def test_ops_gives_the_operators(mac):
    """The host is busy as the window opens, which must not pass for the cost of timing."""
    mac.write(
        "busy.py",
        f"""
        import itertools, runpy, sys, time, torch
        wait, waits = torch.mps.synchronize, itertools.count()
        torch.mps.synchronize = lambda: (wait(), next(waits) < 20 and time.sleep(0.005))
        sys.path.insert(0, {str(SCRIPT.parent)!r})
        runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
        """,
    )
    facts = json.loads(mac.torchpulse("run", "--ops", "--out", "ops", "busy.py", 40).stdout)
    check_unharmed(mac, facts, 40)
    report = mac.report("ops")
    ops = report["ops"]
    assert (ops["problem"], ops["flops_per_step"], report["gpu"]["source"]) == (None, FLOPS_A_STEP, "command-buffers")
    products = [it for it in ops["operators"] if it["flops_per_step"]]
    assert sum(it["flops_per_step"] for it in products) == FLOPS_A_STEP
    # An operator takes at least its time on the GPU.
    assert sum(it["ms_per_step"] for it in products) > 0.9 * FLOPS_A_STEP / GPU["gflops"] / 1e6


@pytest.mark.parametrize("fault", ["", "crash"])
def test_doctor_tries_the_hook(project, fault):
    mac = on_simulated_mac(project, cpu_slowdown=1)
    result = mac.json("doctor", "--json", env={"STAND_IN_METAL": fault})
    (check,) = [check for check in result["checks"] if check["id"] == "gpu-timing"]
    assert result["ok"] and check["ok"]
    assert check["notice"] == ("crashed" in check["detail"]) == bool(fault)
