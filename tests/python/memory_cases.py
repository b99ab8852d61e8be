"""The runs of test_memory_account.py. Each is in a fork, so that one import of PyTorch serves all of them."""

import array
import contextlib
import gc
import hashlib
import json
import re
import sys
import threading
import time
import weakref
from collections import OrderedDict
from pathlib import Path

import torch
import torch._dynamo
import torch.nn.functional as F
from forked import in_a_fork
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torchpulse

DEVICE = sys.argv[1]
STEPS = 12


def known_sizes(batch=2048, steps=STEPS):
    frozen = nn.Linear(64, 128, bias=False).requires_grad_(False)
    layers = [frozen, nn.ReLU(), nn.Linear(128, 512, bias=False), nn.Tanh(), nn.Linear(512, 4, bias=False)]
    model = nn.Sequential(*layers).to(DEVICE)
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad])
    for _ in range(steps):
        inputs = torch.ones(batch, 64, device=DEVICE)
        optimizer.zero_grad(set_to_none=False)
        loss = model(inputs).sum()
        loss.backward()
        optimizer.step()
        loss.item()


def fits(batch):
    try:
        known_sizes(batch, steps=3)
    except RuntimeError as error:
        assert "out of memory" in str(error)
        return False
    return True


def survivors():
    """What outlives its last use in the script. An array that backs a tensor lives for as long as its memory does."""
    gc.disable()
    model, kept = nn.Sequential(nn.Linear(16, 16), nn.Tanh()), []
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(STEPS):
        numbers = array.array("f", range(64))
        output = model(torch.frombuffer(numbers, dtype=torch.float32).view(4, 16))
        output.sum().backward()
        optimizer.step()
        memory, tensor = weakref.ref(numbers), weakref.ref(output)
        storages = [StorageWeakRef(it.untyped_storage()) for it in (output, model[0].weight.grad)]
        optimizer.zero_grad()
        del numbers, output
        alive = [memory() is not None, tensor() is not None, *(not it.expired() for it in storages)]
        kept += [
            f"{name} of step {step}"
            for name, is_alive in zip(["input", "output", "storage", "gradient"], alive, strict=True)
            if is_alive
        ]
    return kept


def abandoned_model():
    """Its training stops in the middle of a look."""
    model = nn.Linear(16, 16)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(6):
        model(torch.ones(4, 16)).sum().backward()
        optimizer.step()
    storages = [StorageWeakRef(it.untyped_storage()) for it in (model.weight, optimizer.state[model.weight]["exp_avg"])]
    del model, optimizer
    gc.collect()
    return [not storage.expired() for storage in storages]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


class Varied(nn.Module):
    """As many kinds of operator and tensor as a look may meet."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(0.2), nn.Flatten())
        self.block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.GELU())
        self.table, self.recurrent = nn.Embedding(4, 8, sparse=True), nn.LSTM(8, 8)

    def forward(self, images):
        x = self.image(images) + self.table(torch.arange(4))
        x = checkpoint(self.block, checkpoint(self.block, x, use_reentrant=True), use_reentrant=False)
        with torch.autocast("cpu", torch.bfloat16):
            x = self.block(x).float()
        x = torch.vmap(torch.sin)(Doubled.apply(self.recurrent(x)[0])).view(1, 1, 1, 1, 4, 8)
        with contextlib.suppress(RuntimeError):
            x @ x
        return F.scaled_dot_product_attention(x, x, x) + torch.eye(4).to_sparse().matmul(x.view(4, 8))


def varied():
    """A data worker is forked in every second step, and another thread runs the same layers."""
    model = Varied()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = DataLoader(torch.randn(8, 1, 4, 4), 4, shuffle=True, num_workers=1)
    replaced, losses = [torch.ones(100) for _ in range(STEPS)], []
    for _ in range(STEPS // 2):
        for images in loader:
            other = threading.Thread(target=lambda: [model.block[2](torch.ones(8)) for _ in range(20)])
            other.start()
            optimizer.zero_grad()
            loss = model(images).square().mean()
            loss.backward()
            replaced.pop().set_()  # it frees its input's storage
            optimizer.step()
            losses.append(loss.item())
            other.join()
    state = [*model.state_dict().values(), torch.get_rng_state()]
    return losses, hashlib.sha256(repr([tensor.tolist() for tensor in state]).encode()).hexdigest()


def steps_in_backward():
    model = nn.Linear(16, 16)
    for _ in range(STEPS):
        loss = model(torch.ones(4, 16)).sum()
        loss.register_hook(lambda gradient: torchpulse.step())
        loss.backward()


def with_named_blocks():
    def block():
        return nn.Sequential(nn.Linear(256, 256), nn.Tanh())

    body = nn.Sequential(OrderedDict((f"layer_{number}", block()) for number in range(3)))
    head = nn.Sequential(OrderedDict(act1=nn.Tanh(), act2=nn.Tanh()))
    model = nn.Sequential(OrderedDict(body=body, head=head))
    for _ in range(STEPS):
        model(torch.ones(512, 256)).sum().backward()


def unfreezing():
    model = nn.Sequential(nn.Linear(512, 512, bias=False), nn.Linear(512, 1, bias=False)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(5 * STEPS):
        model[0].requires_grad_(step >= STEPS)
        model(torch.ones(64, 512, device=DEVICE)).sum().backward()
        optimizer.step()
        time.sleep(0.005)


def with_a_large_evaluation(rows):
    known_sizes(256)
    with torch.no_grad():
        nn.Linear(64, 512).to(DEVICE)(torch.ones(rows, 64, device=DEVICE)).sum().item()


def heap_growth():
    """The MiB of heap that the steps of a look add. A step allocates and frees 100 MiB."""

    def size():
        return int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    model, sizes = nn.Linear(64, 64), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(STEPS):
        model(torch.ones(4, 64)).sum().backward()
        noise = torch.ones(2**18)
        for _ in range(100):
            noise = noise.sin()
            sizes.append(size())
        optimizer.step()
    return max(sizes) - sizes[199]


def validation(has_gradients):
    model = nn.Sequential(nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        model.train()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(torch.ones(8, 4)).mean().backward()
            optimizer.step()
        model.eval()
        total = 0
        with torch.set_grad_enabled(has_gradients):
            for _ in range(20):
                total += model(torch.ones(1024, 4)).mean()  # validates


def run(folder, work, *arguments):
    torch.manual_seed(0)
    with torchpulse.record(folder) if folder else contextlib.nullcontext():
        return work(*arguments)


def on_the_cpu():
    in_a_fork(run, "sizes", known_sizes)
    in_a_fork(run, "in-backward", steps_in_backward)
    in_a_fork(run, "named-blocks", with_named_blocks)
    in_a_fork(run, "with-gradients", validation, True)
    in_a_fork(run, "no-grad", validation, False)
    recorded = {work.__name__: in_a_fork(run, work.__name__, work) for work in (survivors, abandoned_model, varied)}
    if sys.platform == "linux":
        recorded["heap_growth"] = in_a_fork(run, "heap", heap_growth)
    return {**recorded, "plain": in_a_fork(run, None, varied)}


def largest_batch():
    with torchpulse.record("sizes") as recorded:
        known_sizes()
    return recorded.report()["memory"]["largest_batch"]


def on_the_mac():
    largest = in_a_fork(largest_batch)
    in_a_fork(run, "unfreezing", unfreezing)
    for rows in (256, 8192):
        in_a_fork(run, f"evaluation-{rows}", with_a_large_evaluation, rows)
    return {"fits": [in_a_fork(fits, batch) for batch in (largest, largest * 5 // 4)]}


if __name__ == "__main__":
    print(json.dumps(on_the_mac() if DEVICE == "mps" else on_the_cpu()))
