"""Findings from real runs on the CPU. The rules' thresholds are tested in tests/cpp/findings."""

import json
import re

import pytest
from conftest import EXAMPLES


@pytest.fixture(autouse=True)
def no_gpu(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""


def record(project, *words):
    result = project.torchpulse("run", *words, status=None)
    if "`fused=True` requires" in result.stderr:
        pytest.skip("the example's fused optimizer needs PyTorch 2.4 on a CPU")
    assert result.returncode == 0, result.stdout + result.stderr
    report = project.report()
    assert not [sentence for sentence in report["missing"] if "hook" in sentence]
    return result, report


def problems(report):
    # A machine with a GPU rightly says that these runs leave it unused.
    return [f for f in report["findings"] if f["severity"] != "info" and f["id"] != "gpu-unused"]


def lines(report, kind):
    return [finding["location"]["line"] for finding in problems(report) if finding["id"] == kind]


def marked(script, mark):
    return [number for number, line in enumerate(script.read_text().splitlines(), 1) if line.endswith(f"# {mark}")]


def test_leak_has_its_rate_its_variable_and_its_line(project):
    _, report = record(project, EXAMPLES / "leak.py", "--device", "cpu")
    (finding,) = problems(report)
    assert lines(report, "memory-growth") == marked(EXAMPLES / "leak.py", "the fault")
    assert "`history`" in finding["evidence"]
    assert float(re.search(r"([\d.]+) MiB a step", finding["evidence"])[1]) == pytest.approx(2, rel=0.15)


def test_cuda_habits_has_its_lines_and_its_own_warnings(project):
    result, report = record(project, EXAMPLES / "cuda_habits.py", "--device", "cpu")
    assert lines(report, "cuda-only-call") == [16, 21, 28]
    assert len(problems(report)) == 3
    assert not re.search(r"torchpulse/\S+: \w*Warning", result.stderr)


def test_float32_regions_that_guard_against_cuda_alone(project):
    project.write(
        "both.py",
        """
        import torch

        def exact(x):
            with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
                return x.float() @ x.float().T
        """,
    )
    script = project.write(
        "train.py",
        """
        import torch, both

        @torch.cuda.amp.autocast(enabled=False)
        def decorated(x):
            return x.float() @ x.float().T

        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        for step in range(8):
            with torch.autocast("cpu"), torch.autocast("cuda", enabled=step < 0):
                x = model(torch.randn(4, 4))
                with torch.autocast("cuda", enabled=False):
                    parts = [x.float() @ x.float().T, decorated(x), both.exact(x)]
            optimizer.zero_grad()
            sum(parts).mean().backward()
            optimizer.step()
        print(*[part.dtype for part in parts])
        """,
    )
    result, report = record(project, script)
    assert result.stdout.split() == ["torch.bfloat16", "torch.bfloat16", "torch.float32"]
    assert lines(report, "cuda-only-call") == [3, 12]


def test_slow_dataset_slow_save_and_nan_loss(project):
    script = project.write(
        "train.py",
        """
        import time
        import torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 160
            def __getitem__(self, index):
                time.sleep(0.008)
                return torch.full((4,), 1.0 if index < 120 else float("nan"))

        class Heavy:
            def __reduce__(self):
                time.sleep(0.1)
                return int, ()

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        scaler = torch.cuda.amp.GradScaler(enabled=False)
        for step, batch in enumerate(torch.utils.data.DataLoader(Slow(), batch_size=4)):  # data
            with torch.autocast("cuda", enabled=False):
                loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 5 == 4:
                torch.save(Heavy(), "last.pt")  # save
        """,
    )
    _, report = record(project, script)
    assert [finding["id"] for finding in problems(report)] == ["loss-not-finite", "input-bound", "checkpoint-stall"]
    assert "NaN at step 30" in problems(report)[0]["evidence"]
    assert lines(report, "input-bound") == marked(script, "data")
    assert lines(report, "checkpoint-stall") == marked(script, "save")


HOLDERS = """
    import sys
    import time
    import weakref
    import torch

    class Touchy(list):
        def __iter__(self):
            sys.exit("the census ran the script's code")
        __len__ = __getattr__ = __iter__
        __dict__ = property(__iter__)

    class Net(torch.nn.Linear):
        def __init__(self):
            super().__init__(4, 1)
            self.log = {"seen": []}
        def forward(self, x):
            if "self" in sys.argv:
                self.log["seen"].append({"image": torch.ones(1 << 18)})  # self
            return super().forward(x)

    def main():
        model, touchy, total = Net(), Touchy([1]), 0
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        corpus = torch.ones(1 << 22)
        views = []
        for step in range(200):
            # A new leaf, which the graph keeps even after backward().
            batch = torch.ones(1 << 16, 4, requires_grad=True)
            scratch = torch.ones(1)
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            views.append(corpus[step:])
            if "graph" in sys.argv:
                total += loss  # graph
            alive = weakref.ref(scratch)
            del scratch
            assert alive() is None, "the census kept a variable alive"
            time.sleep(0.005)

    main()
    """


@pytest.mark.parametrize(("fault", "words"), [("self", "`model.log['seen']` held"), ("graph", "`total` keeps the")])
def test_census_names_the_holder_and_harms_nothing(project, fault, words):
    script = project.write("train.py", HOLDERS)
    _, report = record(project, script, fault)
    assert lines(report, "memory-growth") == marked(script, fault)
    assert words in problems(report)[0]["evidence"]


@pytest.mark.long
def test_reading_a_mapped_file_is_no_leak(project):
    project.write(
        "train.py",
        """
        import time
        import numpy as np
        import torch

        with open("data.bin", "wb") as file:
            file.truncate(400 << 20)
        data = np.memmap("data.bin", np.float32, "r").reshape(200, -1)
        weight = torch.ones(1, requires_grad=True)
        for row in data:
            (weight * float(row.sum())).sum().backward()
            time.sleep(0.005)
        """,
    )
    _, report = record(project, "train.py")
    # Reading and sleeping are nearly all of its step.
    assert [finding["id"] for finding in problems(report)] == ["slow-line"]


OPS = """
    import contextlib
    import json
    import sys
    import torch
    from torch import nn
    from torch.utils.flop_counter import FlopCounterMode

    def losses(steps):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 2048), nn.Dropout(), nn.Linear(2048, 2))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(steps):
            for _ in range(1 if "infer" in sys.argv else 8):
                with torch.inference_mode() if "infer" in sys.argv else contextlib.nullcontext():
                    loss = model(torch.randn(16, 3, 8, 8)).square().mean()
                if loss.requires_grad:
                    loss.backward()
            if loss.requires_grad:
                optimizer.step()
                optimizer.zero_grad()
            yield loss.item()

    assert list(losses(14)) == list(losses(14)), "the window changed the run"
    assert torch._C._len_torch_dispatch_stack() == 0 and not nn.modules.module._global_forward_hooks
    with FlopCounterMode(display=False) as counter:
        list(losses(1))
    print(counter.get_total_flops())
    """


@pytest.mark.parametrize("mode", ["train", pytest.param("infer", marks=pytest.mark.long)])
def test_ops_counts_as_pytorch_does_and_changes_no_loss(project, mode):
    result, report = record(project, "--ops", project.write("train.py", OPS), mode)
    ops = report["ops"]
    assert ops["flops_per_step"] == json.loads(result.stdout)
    layers = {layer["name"]: layer for layer in ops["layers"]}
    assert layers["2"]["class"] == "Linear"
    assert layers["2"]["flops_per_step"] == (3 * 8 if mode == "train" else 1) * 2 * 16 * 288 * 2048
    assert sum(operator["share"] for operator in ops["operators"]) == pytest.approx(1)
    assert ops["peak_flops_per_s"] > 0 and ops["peak_dtype"] == "float32"
    assert "Layers and operators" in result.stderr


@pytest.mark.long
def test_compiled_graphs_are_the_same_with_the_watchers(project):
    project.write(
        "train.py",
        """
        import torch
        from torch._dynamo.utils import counters

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        @torch.compile(backend="eager")
        def loss_of(batch):
            with torch.cuda.amp.autocast():
                out = model(batch)
            torch.cuda.empty_cache()
            return out.square().mean() + torch.cuda.memory_allocated()

        for _ in range(12):
            loss_of(torch.ones(2, 4)).backward()
            optimizer.step()
        print(sorted(counters["stats"].items()), sorted(counters["graph_break"].values()))
        """,
    )
    plain = project.python("train.py")
    result, report = record(project, "--ops", "train.py")
    assert result.stdout == plain.stdout
    assert "torch.compile" in report["ops"]["problem"]


@pytest.mark.parametrize("runs", [1, pytest.param(10, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["healthy.py", "small_batch.py", "polyfit.py"])
def test_healthy_runs_get_no_warning(project, name, runs):
    for _ in range(runs):
        assert problems(record(project, EXAMPLES / name, "--device", "cpu")[1]) == []
