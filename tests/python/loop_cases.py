"""Loops of many kinds. Each is recorded into a folder of its own name, all in one process."""

import contextlib
import json
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchpulse
from torchpulse import _probe

CASES = []


def case(loop):
    CASES.append(loop)
    return loop


def parts():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def loader(count=48):
    return DataLoader(TensorDataset(torch.randn(count, 4), torch.randn(count, 1)), batch_size=4)


def train(model, optimizer, size=4):
    loss = model(torch.randn(size, 4)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@case
def accumulation():
    model, optimizer = parts()
    for i, (x, y) in enumerate(loader()):
        (nn.MSELoss()(model(x), y) / 3).backward()
        if i % 3 == 2:
            optimizer.step()


@case
def time_first():
    model, optimizer = parts()
    for x in DataLoader([torch.randn(3, 4)] * 23, 5, collate_fn=nn.utils.rnn.pad_sequence):
        model(x).square().mean().backward()
        optimizer.step()


@case
def gan():
    first, second = parts(), parts()
    return [(train(*first), train(*second)) for _ in range(9)][-1][1]


@case
def lbfgs():
    model, _ = parts()
    optimizer = torch.optim.LBFGS(model.parameters())
    x = torch.randn(4, 4)

    def closure():
        optimizer.zero_grad()
        loss = model(x).sin().mean()
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(3)][-1]


@case
def subclassed_optimizer_that_once_raises():
    class Picky(torch.optim.SGD):
        calls = 0

        def step(self):
            self.calls += 1
            if self.calls == 3:
                raise ValueError
            super().step()

    model, _ = parts()
    optimizer = Picky(model.parameters(), lr=0.01)
    for _ in range(8):
        with contextlib.suppress(ValueError):
            train(model, optimizer)


@case
def by_hand():
    model, _ = parts()
    for x, y in loader():
        for parameter, gradient in zip(
            model.parameters(), torch.autograd.grad((model(x) - y).square().mean(), [*model.parameters()]), strict=True
        ):
            parameter.data -= 0.01 * gradient


@case
def no_autograd():
    weights = torch.ones(4)
    for _ in range(7):
        (weights > 0).float().mean().item()
        loss = weights.square().sum().item()
        weights *= 0.5
    return loss


@case
def skipped_by_the_scaler():
    if not hasattr(torch.amp, "GradScaler"):
        return "absent"
    model, optimizer = parts()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    for x, y in loader():
        loss = 100 * (model(x) - y).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**126
    return loss.item()


@case
def epochs():
    model, optimizer = parts()
    training, validation = loader(), loader(8)
    for _ in range(3):
        for x, y in training:
            with torch.autocast("cpu", torch.bfloat16):
                loss = (model.train()(x) - y).square().mean()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            for x, _ in validation:
                model.eval()(x)
        torch.save(model.state_dict(), "last.pt")


@case
def explicit():
    model, optimizer = parts()
    for i in range(6):
        with torchpulse.phase("data"):
            time.sleep(0.002)
        with torchpulse.phase("两 updates"):
            train(model, optimizer), train(model, optimizer)
        torchpulse.log(rate=i, tensor=torch.tensor(2), text="left out")
        torchpulse.step(samples=100, loss=torch.tensor(0.25))
    return 0.25


@case
def replay_buffer():
    model, optimizer = parts()
    buffer = torch.empty(96, 1 << 18)
    for i in range(80):
        buffer[i] = 1
        train(model, optimizer)
        time.sleep(0.005)


@case
def short_steps():
    """At each tick, the probe's number of the step and the true one. Between ticks it reads steps in batches."""
    model, optimizer = parts()
    ticks = []
    _probe.configure({"tick": lambda counted: ticks.append([counted, step]) or 7_000_000 * (len(ticks) % 4)})
    for step in range(600):
        train(model, optimizer)
        if step % 50 == 0:
            model(torch.zeros(1, 4))
    return ticks


def graphs_of(work):
    """What torch.compile makes of `work`, which must be the same with and without a recording."""
    graphs = []
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    work(lambda graph, inputs: graphs.append(len(graph.graph.nodes)) or graph.forward)
    return graphs, sum(torch._dynamo.utils.counters["graph_break"].values())


def compiled_loops(backend):
    model, optimizer = parts()

    def forward(x):
        with torchpulse.phase("inside"):
            return model(x.to("cpu"))

    def whole_step():
        model(torch.randn(4, 4)).sum().backward()
        optimizer.step()

    for compiled in (torch.compile(target, backend=backend, fullgraph=True) for target in (model, lambda x: model(x))):
        for _ in range(3):
            train(compiled, optimizer)
    for _ in range(3):
        train(torch.compile(forward, backend=backend), optimizer)
    for _ in range(3):
        torch.compile(whole_step, backend=backend)()


@case
def compiled():
    return graphs_of(compiled_loops)


if __name__ == "__main__":
    results = {"compiled, unrecorded": compiled(), "memory": torchpulse.memory(), "device": str(torchpulse.device())}
    explicit()
    for loop in CASES:
        with torchpulse.record(loop.__name__):
            results[loop.__name__] = loop()
    print(json.dumps(results))
