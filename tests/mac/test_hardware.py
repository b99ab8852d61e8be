"""What only a Mac can show. Run by tests/mac/run. The references are the system's own tools and PyTorch."""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import pytest
from conftest import PYTHON, ROOT, Project

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="needs a Mac")
GIB = 1 << 30

LOAD = """
    import torch
    ballast = torch.ones(1 << 28, device="mps")
    matrix = torch.randn(4096, 4096, device="mps")
    print(torch.mps.recommended_max_memory(), flush=True)
    while True:
        for _ in range(8):
            matrix @ matrix
        torch.mps.synchronize()
"""

TRAIN = """
    import sys, time, torch
    model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).to("mps")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs = torch.randn(2048, 2048, device="mps")
    end = time.monotonic() + 15
    while time.monotonic() < end:
        start = time.monotonic()
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        torch.mps.synchronize()
        time.sleep((time.monotonic() - start) * float(sys.argv[1]))
"""

GPU_BOUND = """
    import sys, time, torch, torchpulse
    matrix = torch.randn(4096, 4096, device="mps")
    product = torch.empty_like(matrix)
    end = time.monotonic() + 20
    while time.monotonic() < end:
        for _ in range(int(sys.argv[1])):
            torch.mm(matrix, matrix, out=product)
        torchpulse.step(loss=product[0, 0].item())
"""

# Large products keep the GPU at work from a step's start until its wait ends, so the script can tell the busy share.
TIMED_BY_HAND = """
    import json, sys, time, torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).to("mps")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs = torch.randn(8192, 2048, device="mps")
    losses, works, steps = [], [], []
    for _ in range(40):
        start = time.monotonic()
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        works.append(time.monotonic() - start)
        time.sleep(works[-1] * float(sys.argv[1]))
        steps.append(time.monotonic() - start)
    print(json.dumps({"losses": losses, "busy": sum(works[5:]) / sum(steps[5:])}))
"""


def output(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def sysctl(name):
    return output("sysctl", "-n", name)


@pytest.fixture(scope="module")
def hardware():
    if sysctl("kern.hv_vmm_present") == "1":
        pytest.skip("a virtual machine has none of the private sensors")


def test_host_agrees_with_the_system_tools(project):
    host = project.json("top", "--once", "--json")["host"]
    assert host["memory_total_bytes"] == int(sysctl("hw.memsize"))
    assert 0.05 * host["memory_total_bytes"] < host["memory_used_bytes"] < host["memory_total_bytes"]
    swap_mib = float(re.search(r"used = ([\d.,]+)M", sysctl("vm.swapusage"))[1].replace(",", "."))
    assert host["swap_used_bytes"] == pytest.approx(swap_mib * 2**20, abs=GIB / 4)
    assert 0 <= host["cpu_busy"] <= 1
    assert host["memory_pressure"] in ("normal", "warning", "critical")
    assert host["thermal_pressure"] in ("nominal", "moderate", "heavy")


def test_footprint_of_a_process(project):
    project.write("hold.py", "import time, torch; held = torch.ones(1 << 28); time.sleep(4)")
    project.torchpulse("run", "hold.py")
    assert GIB < project.report()["memory"]["peak_process_bytes"] < 2 * GIB


def test_snapshot_replays_and_holds_nothing_personal(project):
    path = ROOT / "build/mac/snapshot.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    project.torchpulse("doctor", "--snapshot", path, status=None)
    text = path.read_text()
    serial = re.findall(r'"IOPlatformSerialNumber" = "(\w+)"', output("ioreg", "-rd1", "-c", "IOPlatformExpertDevice"))
    for personal in [f"/{getpass.getuser()}", socket.gethostname(), *serial]:
        assert personal not in text
    assert json.loads(text)["sysctl"]["machdep.cpu.brand_string"] == sysctl("machdep.cpu.brand_string")
    assert project.json("top", "--once", "--json", "--replay", path)["host"]["memory_used_bytes"] > 0


def test_power_source_agrees_with_pmset(project, hardware):
    host = project.json("top", "--once", "--json")["host"]
    assert host["on_battery"] == ("'AC Power'" not in output("pmset", "-g", "batt"))
    assert host["low_power_mode"] == bool(re.search(r"\b(low)?powermode\s+1", output("pmset", "-g")))


@pytest.mark.parametrize(("pause", "lowest", "highest"), [(0, 0.7, 1), (4, 0.08, 0.35)])
def test_run_records_the_gpu_time_and_energy_of_its_process(project, hardware, pause, lowest, highest):
    project.write("train.py", TRAIN)
    project.torchpulse("run", "--gpu-timing", "sensors", "train.py", pause)
    report = project.report()
    print(report["device"], report["gpu"])
    assert report["device"]["type"] == "mps"
    assert report["gpu"]["source"] == "sensors"
    assert lowest <= report["gpu"]["busy"] <= highest
    assert report["gpu"]["energy_j"] > 0


@pytest.mark.parametrize("products", [1, 20])
def test_a_gpu_bound_run_is_seen_as_such_however_long_its_command_buffers_are(project, hardware, products):
    project.write("train.py", GPU_BOUND)
    project.torchpulse("run", "train.py", products)
    report = project.report()
    print(report["steps"], report["gpu"])
    assert report["gpu"]["busy"] > 0.8
    assert "launch-bound" not in [finding["id"] for finding in report["findings"]]


def test_doctor_can_time_a_command_buffer(project, hardware):
    (check,) = [check for check in project.json("doctor", "--json")["checks"] if check["id"] == "gpu-timing"]
    assert check["ok"] and not check["notice"], check["detail"]


@pytest.mark.parametrize("pause", [0, 2])
def test_command_buffers_agree_with_the_scripts_own_clock_and_change_no_loss(project, hardware, pause):
    script = project.write("train.py", TIMED_BY_HAND)
    plain = json.loads(project.python(script, 0).stdout)
    result = project.torchpulse("run", script, pause)
    own, gpu = json.loads(result.stdout), project.report()["gpu"]
    print(result.stderr, own["busy"])
    assert own["losses"] == pytest.approx(plain["losses"], rel=1e-4)
    assert gpu["source"] == "command-buffers"
    # The script's figure includes the time before the first commit and after the last buffer's end.
    assert 0.8 * own["busy"] <= gpu["busy"] <= own["busy"] + 0.02
    assert script.read_text().splitlines()[gpu["lines"][0]["location"]["line"] - 1].strip().startswith("loss = model(")
    assert gpu["layers"][0]["class"] == "Linear" and gpu["layers"][0]["share"] > 0.6


def test_top_outlives_its_sensor_processes(project, hardware):
    with project.start("top", "--json", stdout=subprocess.PIPE) as top:

        def power_comes():
            return any(json.loads(top.stdout.readline())["gpus"][0]["power_w"] is not None for _ in range(30))

        try:
            assert power_comes()
            children = output("pgrep", "-P", str(top.pid)).split()
            assert children
            for pid in children:
                os.kill(int(pid), signal.SIGKILL)
            top.stdout.readline()
            assert power_comes()
        finally:
            top.terminate()


class TestUnderLoad:
    @pytest.fixture(scope="class")
    def loaded(self, hardware, tmp_path_factory):
        project = Project(tmp_path_factory.mktemp("load"))
        with subprocess.Popen([PYTHON, project.write("load.py", LOAD)], stdout=subprocess.PIPE, text=True) as load:
            try:
                limit = int(load.stdout.readline())
                time.sleep(3)
                top = project.json("top", "--once", "--json")
                print(json.dumps(top, indent=1))
                yield {"pid": load.pid, "limit": limit, "gpu": top["gpus"][0]}
            finally:
                load.kill()

    def test_identity(self, loaded):
        display = json.loads(output("system_profiler", "-json", "SPDisplaysDataType"))["SPDisplaysDataType"][0]
        assert loaded["gpu"]["name"] == display["sppci_model"]
        assert loaded["gpu"]["cores"] == int(display["sppci_cores"])

    def test_busy_and_clock(self, loaded):
        gpu = loaded["gpu"]
        assert gpu["busy"] > 0.8
        assert 0.4 * gpu["max_clock_mhz"] < gpu["clock_mhz"] <= gpu["max_clock_mhz"] + 1

    def test_power(self, loaded):
        assert 1 < loaded["gpu"]["power_w"] < 250

    def test_temperature(self, loaded):
        assert 25 < loaded["gpu"]["temperature_c"] < 115

    def test_memory(self, loaded):
        gpu = loaded["gpu"]
        assert gpu["memory_allocated_bytes"] > GIB
        assert gpu["memory_limit_bytes"] == loaded["limit"]

    def test_the_busiest_process_is_the_load(self, loaded):
        busiest = loaded["gpu"]["processes"][0]
        assert busiest["pid"] == loaded["pid"]
        assert busiest["busy"] > 0.5
