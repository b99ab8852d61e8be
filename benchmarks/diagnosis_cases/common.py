"""What many cases share: a small task that can be learned, and a stopwatch that knows nothing of torchpulse."""

import time
from collections.abc import Callable

import torch
from torch import nn

torch.manual_seed(0)


def classifier(width: int = 512) -> nn.Sequential:
    return nn.Sequential(nn.Linear(128, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def table(rows: int = 128) -> tuple[torch.Tensor, torch.Tensor]:
    features = torch.randn(rows, 128)
    return features, features[:, :10].argmax(1)


def pictures(count: int, size: int = 32) -> tuple[torch.Tensor, torch.Tensor]:
    """The label is the brightest of the three channels."""
    labels = torch.randint(3, (count,))
    return torch.randn(count, 3, size, size) + nn.functional.one_hot(labels, 3)[..., None, None], labels


def sentences(count: int, length: int = 32) -> torch.Tensor:
    """Each counts upwards through 100 tokens."""
    return (torch.randint(100, (count, 1)) + torch.arange(length)) % 100


def graphed(train: Callable[[], None]) -> Callable[[], None]:
    """`train` as a CUDA graph. Its optimizer must be capturable."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            train()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train()
    return graph.replay


class Stopwatch:
    def __init__(self, warm_up: int = 5) -> None:
        self._steps = -warm_up
        self._start = 0.0

    def tick(self) -> None:
        self._steps += 1
        if self._steps == 0:
            self._start = self._now()

    def report(self) -> None:
        print(f"\n{1e3 * (self._now() - self._start) / self._steps:.4f} ms a step")

    @staticmethod
    def _now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
            torch.mps.synchronize()
        return time.perf_counter()
