import gc
import time
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._bench import models
from torchpulse._guest.rpc import serve

DTYPES = {"fp64": torch.float64, "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Bench:
    """A call named after a kind of work sets it up, and time() then runs it."""

    def __init__(self) -> None:
        self._device = "cpu"
        self._work: Callable[[], object] = lambda: None
        self._model: tuple[str, Any] = ("", None)
        # FP32 means FP32 on every device, as it does on a Mac.
        torch.backends.cudnn.allow_tf32 = False

    def describe(self) -> dict[str, Any]:
        facts = {"torch_version": str(torch.__version__), "threads": torch.get_num_threads(), "type": "cpu"}
        if torch.cuda.is_available():
            facts.update(type="cuda", name=torch.cuda.get_device_name(), memory_bytes=torch.cuda.mem_get_info()[0])
        elif torch.backends.mps.is_available():
            facts.update(type="mps")
            if hasattr(getattr(torch, "mps", None), "recommended_max_memory"):
                facts.update(memory_limit_bytes=torch.mps.recommended_max_memory())
        return facts

    def matmul(self, device: str, dtype: str, size: int) -> None:
        self._begin(device)
        left, right, out = (torch.randn(size, size, device=device, dtype=DTYPES[dtype]) for _ in range(3))
        self._work = lambda: torch.mm(left, right, out=out)

    def stream(self, device: str, elements: int, wait: bool) -> None:
        """Reads and writes each element once."""
        self._begin(device)
        source, target = (torch.ones(elements, device=device) for _ in range(2))
        self._work = lambda: torch.neg(source, out=target).item() if wait else torch.neg(source, out=target)

    def model(self, device: str, name: str, batch: int, train: bool) -> None:
        self._begin(device, keep=name)
        if self._model[1] is None:
            self._model = (name, models.build(name, device))
        model = self._model[1].train(train)
        inputs, labels = models.draw_batch(name, batch, device)
        # The weights must stay finite however long this one batch is repeated.
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

        def train_step() -> None:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()

        self._work = train_step if train else torch.no_grad()(lambda: model(inputs))

    def time(self, repeats: int) -> float:
        self._wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self._work()
        self._wait()
        return time.perf_counter() - start

    def _begin(self, device: str, keep: str = "") -> None:
        self._work = lambda: None
        if self._model[1] is not None and (device, keep) != (self._device, self._model[0]):
            self._model = ("", None)
            gc.collect()
        if self._device != "cpu":
            getattr(torch, self._device).empty_cache()
        self._device = device

    def _wait(self) -> None:
        if self._device != "cpu":
            getattr(torch, self._device).synchronize()


serve(Bench())
