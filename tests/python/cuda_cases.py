"""Loops on the CPU that launch kernels on a stand-in for CUPTI, through the real CUDA adapter and probe."""

import ctypes
import json
import os
import sys
import time
from types import SimpleNamespace

# Ahead of PyTorch, which may load the real one.
cupti = ctypes.CDLL(sys.argv[1])

import torch  # noqa: E402

import torchpulse  # noqa: E402
from torchpulse._devices.cuda import Cuda  # noqa: E402
from torchpulse._devices.kernel_windows import KernelWindows  # noqa: E402
from torchpulse._recorder import hooks, lifecycle  # noqa: E402

KERNEL_NS = 200_000
FINISHED = SimpleNamespace(query=lambda: True)
STREAM = SimpleNamespace(query=lambda: True, record_event=lambda: FINISHED)
PROPERTIES = SimpleNamespace(name="Stand-in", multi_processor_count=8, total_memory=1 << 40, major=9, minor=0)
CUDA = SimpleNamespace(
    current_stream=lambda device: STREAM,
    synchronize=lambda device: cupti.fake_runtime_call(),
    get_device_properties=lambda device: PROPERTIES,
    is_initialized=lambda: False,
    is_current_stream_capturing=lambda: False,
)


class Graph:
    def capture_begin(self):
        pass

    def capture_end(self):
        pass

    def replay(self):
        launch(b"cudaGraphLaunch")


def launch(call=b"cudaLaunchKernel"):
    cupti.fake_launch(call, KERNEL_NS)
    time.sleep(KERNEL_NS / 1e9)


def parts():
    model = torch.nn.Linear(4, 1)
    model.register_forward_hook(lambda *_: launch())
    return model, torch.optim.SGD(model.parameters(), 0.01)


def train(model, optimizer, steps, batches=1):
    for _ in range(steps):
        for _ in range(batches):
            loss = model(torch.ones(8, 4)).square().mean()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def evaluate_first(batches):
    model, optimizer = parts()
    with torch.no_grad():
        for _ in range(20):
            model(torch.ones(8, 4))
    train(model, optimizer, 20, batches)


def two_optimizers():
    first, second = parts(), parts()
    for _ in range(20):
        train(*first, 1), train(*second, 1)


def sweep():
    for batches in (1, 3):
        train(*parts(), 40, batches)


def graphed(warm_up=3):
    model, optimizer = parts()
    train(model, optimizer, warm_up)
    graph = Graph()
    graph.capture_begin()
    loss = train(model, optimizer, 1)
    graph.capture_end()
    for _ in range(300):
        graph.replay()
    return loss


def graph_without_model():
    graph = Graph()
    graph.capture_begin()
    graph.capture_end()
    for _ in range(50):
        graph.replay()


CASES = {
    "plain": lambda: train(*parts(), 20),
    # A look is under way at the first optimizer step, or has ended before it.
    "accumulate 5": lambda: train(*parts(), 20, 5),
    "accumulate 16": lambda: train(*parts(), 20, 16),
    "evaluate, accumulate 4": lambda: evaluate_first(4),
    "evaluate, accumulate 16": lambda: evaluate_first(16),
    "two optimizers": two_optimizers,
    "sweep": sweep,
    "graphed": graphed,
    "traced graph": graphed,
    "traced graph, after a look": lambda: graphed(10),
    "graph without a model": graph_without_model,
}

if __name__ == "__main__":
    results = {}
    for name, loop in CASES.items():
        KernelWindows.yielded, finalized = False, cupti.fake_times_finalized()
        os.environ["TORCHPULSE_GPU_TIMING"] = "kernels" if name.startswith("traced") else "auto"
        with torchpulse.record(name):
            stand_in = SimpleNamespace(
                cuda=CUDA, autograd=torch.autograd, distributed=torch.distributed, version=SimpleNamespace(cuda=None)
            )
            lifecycle._current.adapter = Cuda(stand_in, torch.device("cuda", 0))
            lifecycle._current._work_devices.add("cuda")
            hooks.hook_cuda_graphs(Graph, lifecycle._stop_tracing)
            loss = loop()
        results[name] = {"loss": loss, "attached": cupti.fake_is_attached()}
        results[name]["finalized"] = cupti.fake_times_finalized() > finalized
    print(json.dumps(results))
