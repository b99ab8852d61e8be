"""Trains models with `activation_checkpointing` and without, and prints what differs: fit_cases.py DEVICE."""

import copy
import json
import pickle
import random
import sys

import numpy
import pytest
import torch
from forked import in_a_fork
from torch import nn

import torchpulse

DEVICE = sys.argv[1]
NOISE = random.Random(1)


class Block(nn.Module):
    """It has each kind of state that a second pass could see changed, or change again."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(0.3)
        self.register_buffer("level", torch.zeros(()))
        self.calls, self.history = 0, []
        self.torchs, self.numpys = torch.Generator().manual_seed(1), numpy.random.default_rng(1)

    def forward(self, x, scale=1.0):
        self.calls += 1
        self.history.append(self.calls)
        y = self.drop(self.norm(self.linear(x))) * (random.random() + self.calls / 10) * (1 + self.level.clone())
        y = y * (torch.rand((), generator=self.torchs).item() + self.numpys.random())
        self.level += 0.1
        return x + torch.tanh(y) * scale


class InPlace(Block):
    def forward(self, x, scale=1.0):
        return self.linear(x.relu_()).tanh()


class Caching(Block):
    def forward(self, x, scale):
        scale.append(x)
        return self.linear(x).tanh() * len(scale)


class WithGlobalNoise(Block):
    def forward(self, x, scale=1.0):
        return self.linear(x).tanh() * NOISE.random()


class Net(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.first, self.blocks = nn.Linear(16, 16), nn.ModuleList(kind() for _ in range(4))
        self.caches = kind is Caching

    def forward(self, x):
        x, scale = self.first(x), [] if self.caches else 0.5
        for block in self.blocks:
            x = x + 0
            x = block(x, scale=scale) + x
        return x


def flat():
    return nn.Sequential(*(it for _ in range(9) for it in (nn.Linear(16, 16), nn.ReLU(inplace=True))))


def hooked():
    model = Net(Block)
    model.seen = []
    for block in model.blocks:
        block.linear.register_forward_hook(Counting(model.seen))
    return model


class Counting:
    def __init__(self, seen):
        self.seen = seen

    def __call__(self, *_):
        self.seen.append(1)


MODELS = {
    "stateful": lambda: Net(Block),
    "flat": flat,
    "in place": lambda: Net(InPlace),
    "caching": lambda: Net(Caching),
    "hooked": hooked,
    "global noise": lambda: Net(WithGlobalNoise),
}


def train(name, settings):
    if settings:
        torchpulse.apply(settings)
    random.seed(0)
    torch.manual_seed(0)
    model, saved = MODELS[name]().to(DEVICE), []

    def count(tensor):
        saved.append(1)
        return tensor

    for _ in range(4):
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(count, lambda it: it):
            loss = model(torch.randn(8, 16, device=DEVICE)).square().mean()
        model.zero_grad()
        loss.backward(retain_graph=True)
        model.eval()
        loss.backward()
        model.train()
        for weight in model.parameters():
            weight.data -= 0.001 * (0 if weight.grad is None else weight.grad)
    model = pickle.loads(pickle.dumps(copy.deepcopy(model.cpu())))
    state = [number for value in model.state_dict().values() for number in value.flatten().tolist()]
    counts = [(it.calls, it.history) for it in model.modules() if isinstance(it, Block)], getattr(model, "seen", None)
    return len(saved), state, (counts, random.random(), torch.rand((), device=DEVICE).item())


if __name__ == "__main__":
    results = {}
    for name in MODELS:
        plain, tuned = (in_a_fork(train, name, it) for it in (None, {"activation_checkpointing": 100}))
        # Gradients are added up in another order.
        same = tuned[1:] == (pytest.approx(plain[1], abs=1e-5), plain[2])
        results[name] = {"same": same, "saves_less": tuned[0] < plain[0] / 2}
    print(json.dumps(results))
