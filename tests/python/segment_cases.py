"""Runs with several loops. Each is recorded into a folder of its own name, all in one process."""

import threading

import torch
from torch import nn
from torch.utils.data import DataLoader

import torchpulse

CASES = []


def case(script):
    CASES.append(script)
    return script


class Head(nn.Linear):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))

    @torch.no_grad()
    def encode(self, x):
        for block in self.blocks:
            x = block(self.norm(x))
        return x


def fit(model, steps, rate=0.01, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), rate)
    for x in DataLoader(torch.ones(8 * steps, 4), 8):
        optimizer.zero_grad()
        nn.MSELoss()(model(x), x[:, :1] + 1).backward()
        optimizer.step()


@torch.no_grad()
def predict(model, calls, batch=2):
    for x in DataLoader(torch.ones(batch * calls, 4), batch):
        model(x)


@case
def sweep():
    # Each model has gone before the next is made, which then takes its address.
    for rate in (0.01, 1e6, 0.02, 0.03):
        fit(nn.Linear(4, 1), 20, rate)


@case
def folds():
    for _ in range(3):
        model = nn.Linear(4, 1)
        fit(model, 6)
        predict(model.eval(), 4)


@case
def new_optimizer_for_each_epoch():
    model = nn.Linear(4, 1)
    for _ in range(3):
        fit(model, 20)


@case
def reset_in_place():
    model = nn.Linear(4, 1)
    for _ in range(3):
        model.reset_parameters()
        fit(model, 20)


@case
def bare_tensors():
    def solve():
        weights = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.Adam([weights])
        for _ in range(20):
            weights.square().sum().backward()
            optimizer.step()

    for _ in range(3):
        solve()


@case
def marked_by_the_script():
    for model in (nn.Linear(4, 1), Head(4, 1)):
        for _ in range(20):
            fit(model, 2)
            torchpulse.step()


@case
def late_optimizer():
    model = nn.Linear(4, 1)
    for _ in range(2000):
        model(torch.ones(8, 4)).sum().backward()
    fit(Head(4, 1), 5)


@case
def inference_first():
    model = nn.Linear(4, 1)
    predict(model, 9)
    fit(model, 12)


@case
def two_stages():
    predict(nn.Linear(4, 4), 30, 64)
    predict(Head(4, 1), 300, 1)


@case
def layers_called_directly():
    net = Net()
    for _ in range(50):
        net.encode(torch.ones(3, 4))


@case
def threads():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    together = threading.Barrier(4)

    def serve():
        for _ in range(25):
            model(torch.ones(2, 4))
            together.wait()

    workers = [threading.Thread(target=serve) for _ in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]


@case
def unknown_device():
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        model = nn.Module()
        model.weight = nn.Parameter(torch.empty(4, device="xla"), requires_grad=False)
    model.forward = lambda: None
    for _ in range(6):
        model()


if __name__ == "__main__":
    for script in CASES:
        with torchpulse.record(script.__name__):
            script()
