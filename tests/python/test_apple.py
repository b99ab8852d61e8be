"""The verbs on a Mac's sensors: replayed from snapshots, and live against the C++ tests' stand-in libraries."""

import json
import signal
import struct
import sys

import pytest
from simulated import on_simulated_mac
from simulated_mac import build

from torchpulse._recorder.watchers.variables import absent_pages


def sample(second):
    return {
        "time_ns": second * 10**9,
        "accelerator": {"model": "Apple M9", "gpu-core-count": 96, "PerformanceStatistics": {}},
        "clients": [
            {"id": 7, "IOUserClientCreator": "pid 9, a\x1b[2J", "AppUsage": [{"accumulatedGPUTime": second * 10**8}]}
        ],
        "ioreport": [
            {"group": "Energy Model", "name": "GPU Energy", "unit": "nJ", "value": second**2 * 10**9},
            {"group": "Energy Model", "name": "CPU Energy", "unit": "mJ", "value": 0},
            {"group": "GPU Stats", "name": "GPUPH", "states": [["OFF", second], ["P1", 0], ["P2", 3 * second]]},
        ],
        "smc": [{"key": "Tg05", "type": "flt ", "bytes": struct.pack("<f", 41.5).hex()}],
        "notify": {"com.apple.system.thermalpressurelevel": 1},
    }


def snapshot():
    table = struct.pack("<6I", 0, 125, 338_000_000, 600, 2_000_000_000, 900).hex()
    samples = [sample(second) for second in (1, 2, 3)]
    return {"schema": 1, "platform": "apple", "pmgr": {"voltage-states9": table}, "samples": samples}


@pytest.fixture
def mac(project):
    if sys.platform != "linux":
        pytest.skip("the stand-in libraries are for Linux")
    project.env["TORCHPULSE_APPLE_ROOT"] = str(build.sensors())
    return project


def test_replay_shows_the_last_interval_of_an_unknown_chip(project):
    project.write("s.json", json.dumps(snapshot()))
    top = project.json("top", "--once", "--json", "--replay", "s.json")
    expected = {"name": "Apple M9", "cores": 96, "busy": 0.75, "clock_mhz": 2000, "power_w": 5, "temperature_c": 41.5}
    assert {key: top["gpus"][0][key] for key in expected} == pytest.approx(expected)
    assert top["gpus"][0]["processes"][0]["busy"] == pytest.approx(0.1)
    assert top["gpus"][0]["memory_used_bytes"] is None
    assert top["host"]["thermal_pressure"] == "moderate"
    assert top["host"]["cpu_power_w"] is None
    assert "\x1b" not in project.torchpulse("top", "--once", "--replay", "s.json").stdout


def test_malformed_snapshot_names_the_field(project):
    broken = snapshot()
    broken["samples"][2]["smc"][0]["bytes"] = "warm"
    project.write("s.json", json.dumps(broken))
    result = project.torchpulse("top", "--once", "--json", "--replay", "s.json", status=2)
    assert result.stdout == ""
    assert "samples[2].smc[0].bytes must be pairs of hexadecimal digits" in result.stderr


def test_top_is_live_and_survives_a_crashing_sensor(mac):
    gpu = mac.json("top", "--once", "--json", env={"STAND_IN_FAULT": "IOServiceOpen:crash"})["gpus"][0]
    assert (gpu["name"], gpu["busy"]) == ("Apple M0", pytest.approx(0.75, abs=0.01))


def test_doctor_writes_a_snapshot_that_top_replays(mac):
    mac.torchpulse("doctor", "--snapshot", "s.json", status=None)
    del mac.env["TORCHPULSE_APPLE_ROOT"]
    gpu = mac.json("top", "--once", "--json", "--replay", "s.json")["gpus"][0]
    assert (gpu["clock_mhz"], gpu["power_w"], gpu["temperature_c"]) == pytest.approx((1000, 12, 60), rel=0.01)


def test_run_records_the_gpu_time_of_its_own_process_and_the_energy(mac):
    mac.write(
        "train.py",
        """
        import os, pathlib, time, torch, torchpulse
        from torchpulse._guest import notes
        pathlib.Path("pid").write_text(str(os.getpid()))
        torchpulse.step()
        # As the first tensor on a Mac's GPU does.
        notes.Process(python="3", torch="2", rank=0, world_size=1, built_for="mps", device="mps").send()
        for _ in range(100):
            time.sleep(0.05)
            torchpulse.step()
        """,
    )
    mac.torchpulse("run", "train.py", env={"STAND_IN_PID_FILE": str(mac.folder / "pid")})
    report = mac.report()
    assert report["gpu"]["source"] == "sensors"
    assert report["gpu"]["busy"] == pytest.approx(0.6, abs=0.07)  # the whole GPU is 0.75 busy
    assert report["gpu"]["power_w"] == pytest.approx(12, rel=0.01)
    assert report["gpu"]["energy_per_step_j"] == pytest.approx(12 * report["steps"]["mean_ms"] / 1000, rel=0.01)


def test_a_gpu_whose_time_is_booked_late_is_busy_and_not_launch_bound(project):
    """Each step is one command buffer of 0.8 s, which is four of the sensors' intervals."""
    mac = on_simulated_mac(project, book_at_end=1, gflops=0.002, commit_every=1000)
    mac.write(
        "train.py",
        """
        import torch
        model, inputs = torch.nn.Linear(64, 64).to("mps"), torch.ones(100, 64, device="mps")
        ballast = torch.empty(8 << 20, dtype=torch.uint8, device="mps")
        for _ in range(10):
            loss = model(inputs).mean()
            loss.backward()
            loss.item()
        """,
    )
    mac.torchpulse("run", "train.py")
    report = mac.report()
    assert report["steps"]["median_ms"] > 600 and report["gpu"]["busy"] > 0.75
    assert "launch-bound" not in [finding["id"] for finding in report["findings"]]


@pytest.mark.parametrize("name, status", [("SEGV", 128 + signal.SIGSEGV), ("TERM", -signal.SIGTERM)])
def test_a_scripts_crash_is_not_repeated_for_the_crash_reporter(simulated_mac, name, status):
    simulated_mac.torchpulse("run", "--", "sh", "-c", f"ulimit -c 0; kill -{name} $$", status=status)


def test_untouched_pages_are_told_by_a_macs_flags_too():
    linux, mac = [0, 0, 1], [0x80, 0x80, 0x80 | 0x07, 0x80 | 0x20]
    assert absent_pages(bytearray(linux)) == absent_pages(bytearray(mac)) == 2
