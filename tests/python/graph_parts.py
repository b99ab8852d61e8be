"""Small models and a loop, from which cases for `cuda_graphs` are put together."""

import torch
from graph_harness import DEVICE, STEPS, fault
from torch import nn

CHECKS = {}


def case(**expected):
    return lambda run: CHECKS.update({run.__name__: lambda: fault(run, **expected)})


def check(run):
    """For a function that says itself what is wrong."""
    CHECKS[run.__name__] = run


def batch(rows=8):
    return torch.randn(rows, 6, device=DEVICE)


def mlp(inputs=6, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs)).to(DEVICE)


def normed():
    layers = nn.Linear(6, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.25), nn.Linear(16, 3)
    return nn.Sequential(*layers).to(DEVICE)


class Model(nn.Module):
    def __init__(self, work, **parts):
        super().__init__()
        self.work = work
        for name, part in parts.items():
            setattr(self, name, part)
        self.to(DEVICE)

    def forward(self, *inputs):
        return self.work(self, *inputs)


def error(outputs):
    return (outputs - 1).square().mean()


def sgd(*nets):
    return torch.optim.SGD([one for net in nets for one in net.parameters()], 0.03, momentum=0.9)


def result(losses, *nets):
    return losses + [value for net in nets for value in net.state_dict().values()]


def train(*nets, loss=None, before=None, trainer=None):
    trainer, losses = trainer or sgd(*nets), []
    for step in range(STEPS):
        if before:
            before(step)
        trainer.zero_grad()
        value = loss(step) if loss else error(nets[0](batch()))
        value.backward()
        trainer.step()
        losses.append(value.detach())
        del value
    return result(losses, *nets)


def features_and_logits(net, inputs):
    features = net.body(inputs)
    return features, net.head(features)


def two_heads():
    return Model(lambda net, x: (net.main(x), net.extra(x)), main=mlp(), extra=mlp())
