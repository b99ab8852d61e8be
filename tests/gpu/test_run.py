"""The recorder on an NVIDIA GPU, beside the things that a script may do to the GPU itself."""

import csv
import json

import pytest

LOOP = """
import json, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(512, 256, device="cuda"), torch.randint(10, (512,), device="cuda")
def step():
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""


def record(project, body, *options):
    project.write("train.py", LOOP + body)
    printed = json.loads(project.torchpulse("run", *options, "train.py").stdout.splitlines()[-1])
    report = project.report()
    assert report["missing"] == []
    return printed, report


@pytest.mark.parametrize("before", [4, 30])
def test_the_scripts_own_profiler_gets_its_kernels(project, before):
    printed, report = record(
        project,
        f"""
for _ in range({before}): step()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    for _ in range(10): step()
    torch.cuda.synchronize()
for _ in range(30): step()
print(json.dumps(sum(e.count for e in profile.key_averages() if e.device_type == torch.autograd.DeviceType.CUDA)))
""",
    )
    assert printed >= 100
    assert report["steps"]["count"] == before + 40


def test_no_step_waits_for_the_gpu_once_cupti_has_started(project):
    printed, report = record(
        project,
        """
torch.cuda._sleep(1)
for _ in range(3): step()
torch.cuda.synchronize()
queued = []
for _ in range(12):
    torch.cuda._sleep(100_000_000)
    loss = step()
    queued.append(not torch.cuda.current_stream().query())
print(json.dumps([queued, loss.item()]))
""",
    )
    print(printed)
    assert all(printed[0])
    assert report["loss"]["last"] == printed[1]


def test_a_long_loop_of_short_steps_has_its_losses_copied_by_a_kernel(project):
    (losses, names), _ = record(
        project,
        """
import time
losses, end = [], time.monotonic() + 7
while time.monotonic() < end:
    loss = step()
    losses.append(loss.detach().clone())
    loss.detach().mul_(2)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    losses.append(step().detach())
    torch.cuda.synchronize()
print(json.dumps([torch.stack(losses).tolist(), [event.key for event in profile.key_averages()]]))
""",
    )
    rows = csv.DictReader(project.torchpulse("export", "--to", "csv", "--out", "-").stdout.splitlines())
    assert [float(row["loss"]) for row in rows] == losses
    assert "torchpulse_copy_loss" in names


def test_a_scaler_that_skips_steps_and_a_reset_peak(project):
    printed, report = record(
        project,
        """
big = torch.empty(2**28, device="cuda"); del big
peak = torch.cuda.max_memory_allocated()
scaler = torch.amp.GradScaler("cuda", init_scale=2.0**40)
for i in range(60):
    with torch.autocast("cuda", torch.float16):
        loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    torch.cuda.reset_peak_memory_stats()
print(json.dumps([loss.item(), peak, scaler.get_scale()]))
""",
    )
    assert printed[2] < 2.0**30
    assert (report["steps"]["count"], report["loss"]["last"]) == (60, printed[0])
    assert report["memory"]["peak_allocated_bytes"] == printed[1]
    assert report["setup"]["models"][0]["autocast"] == "float16"


def test_the_replays_of_a_cuda_graph_are_steps(project):
    printed, report = record(
        project,
        """
side = torch.cuda.Stream()
with torch.cuda.stream(side):
    for _ in range(4): step()
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
graph.replay()
first = loss.item()
for _ in range(50): graph.replay()
print(json.dumps([first, loss.item()]))
""",
    )
    assert printed[1] < printed[0]
    assert (report["steps"]["count"], report["loss"]["last"]) == (4 + 51, printed[1])


def test_the_kernels_of_a_graph_are_traced_on_request(project):
    printed, report = record(
        project,
        """
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(5): step()
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
for _ in range(50):
    graph.replay()
    loss.item()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    graph.replay()
    torch.cuda.synchronize()
print(json.dumps([e.count for e in profile.key_averages() if e.device_type == torch.autograd.DeviceType.CUDA]))
""",
        "--gpu-timing=kernels",
    )
    gpu = report["gpu"]
    print(printed, gpu)
    assert sum(printed) >= 10 and gpu["source"] == "kernels"
    assert gpu["lines"][0]["operator"] == "CUDA graph" and gpu["lines"][0]["share"] > 0.9
    assert any("gemm" in kernel["name"].lower() for kernel in gpu["kernels"])


def test_a_graph_from_before_a_block_is_left_alone(project):
    body = """
import torchpulse
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3): step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
with torchpulse.record("run", show=False):
    for _ in range(50):
        graph.replay()
        loss.item()
"""
    project.python(project.write("train.py", LOOP + body))
    report = project.report("run")
    assert report["steps"]["count"] == 50 and report["gpu"]["source"] != "kernels"


def test_accumulation_after_an_evaluation_keeps_the_gpu_busy(project):
    _, report = record(
        project,
        """
model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
x = torch.randn(8192, 4096, device="cuda")
with torch.no_grad():
    for _ in range(20): model(x).mean().item()
for _ in range(20):
    for _ in range(16):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(x).square().mean() / 16
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
print(0)
""",
    )
    assert [segment["steps"]["count"] for segment in report["segments"]] == [20, 20]
    assert report["gpu"]["source"] == "kernels" and report["gpu"]["busy"] > 0.9


@pytest.mark.parametrize(
    ("mode", "timing"), [("default", "auto"), ("reduce-overhead", "auto"), ("reduce-overhead", "kernels")]
)
def test_a_compiled_model(project, mode, timing):
    printed, report = record(
        project,
        f"""
model = torch.compile(model, fullgraph=True, mode="{mode}")
for _ in range(100): loss = step()
print(json.dumps([loss.item(), torch._dynamo.utils.counters["stats"]["unique_graphs"]]))
""",
        f"--gpu-timing={timing}",
    )
    assert (report["gpu"]["source"] == "kernels") == (mode == "default" or timing == "kernels")
    assert (report["steps"]["count"], report["loss"]["last"], printed[1]) == (100, printed[0], 1)


def test_running_out_of_memory_is_explained(project):
    project.write("train.py", LOOP + "for _ in range(20): step()\ntorch.empty(2**40, device='cuda')\n")
    project.torchpulse("run", "train.py", status=1)
    assert project.report()["findings"][0]["id"] == "out-of-memory"


def test_a_model_left_on_the_cpu_is_found(project):
    body = "x.sum().item()\nmodel, x, y = model.cpu(), x.cpu(), y.cpu()\nfor _ in range(300): step()\nprint(0)\n"
    _, report = record(project, body)
    assert (report["device"]["type"], report["findings"][0]["id"]) == ("cpu", "gpu-unused")
