"""`cuda_graphs` must train as the script does, whatever the script does."""

import contextlib
import copy
import gc
import random
import sys
import types
import weakref

import numpy
import torch
import torch.nn.functional as F
from graph_harness import DEVICE, STEPS, counts, fault, outcome, report
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchpulse._recipe import status
from torchpulse._recipe.graphs import device, model

SCALE = 1.0


class Net(nn.Module):
    """`twist(net, hidden)` is the part of forward that a case is about."""

    def __init__(self, twist=lambda net, hidden: hidden):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Linear(16, 3)
        self.first.bias = None  # before a norm its gradient is rounding alone, which Adam would blow up
        self.dropout, self.spare = nn.Dropout(0.25), nn.Linear(3, 3)
        self.twist, self.scale, self.calls, self.log = twist, 1.0, 0, []
        self.options = types.SimpleNamespace(scale=1.0)
        self.offset = torch.zeros(16, device=DEVICE)

    def forward(self, inputs, scale=1.0):
        return self.last(self.twist(self, self.dropout(self.norm(self.first(inputs)).relu())) * scale)


class TwoHeads(Net):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        return {"main": outputs, "extra": (self.spare(outputs), outputs.argmax(1))}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells, self.last = nn.LSTM(6, 8, 2), nn.Linear(8, 3)

    def forward(self, inputs):
        return self.last(self.cells(inputs[:, None])[0][:, 0])


def plain_loss(net, inputs, step):
    return net(inputs).square().mean()


def train(net=None, loss=plain_loss, before=None, rows=lambda step: 8, make=torch.optim.AdamW, every=1, zero=True):
    """All that the script could see."""
    net = (net or Net()).to(DEVICE)
    trainer = make(net.parameters(), lr=0.01)
    seen = []
    for step in range(STEPS * every):
        if before:
            before(net, trainer, step)
        value = loss(net, torch.randn(rows(step), 6, device=DEVICE), step)
        value.backward()
        seen.append(value.detach())
        if step % every == every - 1:
            trainer.step()
            trainer.zero_grad(set_to_none=zero)
    extras = [torch.tensor(float(getattr(net, "calls", 0) + len(getattr(net, "log", ()))))]
    return seen + list(net.state_dict().values()) + extras + [torch.rand(1, device=DEVICE)]


def at(when, change):
    return lambda net, trainer, step: change(net, trainer) if step == when else None


def set_global(value):
    global SCALE
    SCALE = value


def count_calls(net, hidden):
    net.calls += 1
    return hidden


def with_closure():
    scale = 1.0

    def change(net, trainer):
        nonlocal scale
        scale = 0.5

    return train(Net(lambda net, hidden: hidden * scale), before=at(12, change))


def penalty(start):
    def loss(net, inputs, step):
        outputs = net(inputs.requires_grad_())
        if step < start:
            return outputs.square().mean()
        [slope] = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        return outputs.square().mean() + slope.square().mean()

    return loss


def twice_backward(net, inputs, step):
    outputs = net(inputs)
    outputs.abs().mean().backward(retain_graph=True)
    return outputs.square().mean()


def keeps_results():
    kept = []

    def loss(net, inputs, step):
        kept.append(net(inputs))
        kept.extend(torch.autograd.grad(kept[-1].sum(), net.last.weight, retain_graph=True))
        return kept[-2].square().mean()

    return train(loss=loss) + kept


def heads(start):
    def loss(net, inputs, step):
        outputs = net(inputs)
        return outputs["main"].square().mean() + (outputs["extra"][0].mean() if step >= start else 0)

    return loss


def under_autocast(net, inputs, step):
    with torch.autocast(DEVICE, torch.bfloat16):
        return (net(inputs) + net(-inputs)).float().square().mean()


def evaluate(net, trainer, step):
    if step % 6 == 5:
        with torch.no_grad():
            net.log.append(net.eval()(torch.ones(4, 6, device=DEVICE)))
        net.train()


def reload(net, trainer):
    trainer.load_state_dict(copy.deepcopy(trainer.state_dict()))
    net.last.weight.data = net.last.weight.data * 0.5


def adversaries():
    maker, judge = nn.Linear(6, 6, bias=False).to(DEVICE), Net().to(DEVICE)
    trainers = [torch.optim.Adam(part.parameters(), 0.01) for part in (maker, judge)]
    for _ in range(STEPS):
        real, fake = torch.randn(8, 6, device=DEVICE), maker(torch.randn(8, 6, device=DEVICE))
        judge.zero_grad()
        F.softplus(-judge(real)).mean().backward()
        F.softplus(judge(fake.detach())).mean().backward()
        trainers[1].step()
        maker.zero_grad()
        F.softplus(-judge(fake)).mean().backward()
        trainers[0].step()
    return [maker.weight, *judge.state_dict().values()]


def scaled():
    net, scaler = Net().to(DEVICE), torch.amp.GradScaler(DEVICE, init_scale=4.0, growth_interval=5)
    trainer = torch.optim.AdamW(net.parameters(), 0.01, fused=True)
    for step in range(STEPS):
        trainer.zero_grad()
        scaler.scale(plain_loss(net, torch.randn(8, 6, device=DEVICE), step) * (1e39 if step == 15 else 1)).backward()
        scaler.step(trainer)
        scaler.update()
    return list(net.state_dict().values())


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda context, value: value.clone())
    backward = staticmethod(lambda context, gradient: gradient * random.random())


def momentum(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.9)


def option(name, value):
    return lambda net, trainer, step: trainer.param_groups[0].update({name: value(step)})


# These must be replayed in most steps.
WORK = {
    "plain": train,
    "sgd": lambda: train(make=momentum),
    "another optimizer": lambda: train(make=torch.optim.RMSprop),
    "schedule": lambda: train(before=option("lr", lambda step: 0.02 / (1 + step))),
    "schedule of sgd": lambda: train(make=momentum, before=option("lr", lambda step: 0.02 / (1 + step))),
    "momentum cycles": lambda: train(before=option("betas", lambda step: (0.9 - 0.01 * step, 0.999))),
    "accumulation": lambda: train(every=3),
    "gradients set to zero": lambda: train(zero=False),
    "two shapes": lambda: train(rows=lambda step: 5 if step % 3 == 2 else 8),
    "two calls": lambda: train(loss=lambda net, inputs, step: (net(inputs) - net(inputs + 1)).square().mean()),
    "adversaries": adversaries,
    "grad scaler": scaled,
    "recurrent": lambda: train(Recurrent()),
    "autocast": lambda: train(loss=under_autocast, make=momentum),
    "evaluation": lambda: train(before=evaluate),
    "retained graph": lambda: train(loss=twice_backward),
    "kept results": keeps_results,
    "unused head": lambda: train(TwoHeads(), heads(STEPS)),
    "head that joins": lambda: train(TwoHeads(), heads(16)),
    "late penalty": lambda: train(loss=penalty(16)),
    "frozen": lambda: train(before=at(12, lambda net, _: net.first.requires_grad_(False))),
    "unfrozen": lambda: train(make=momentum, before=lambda net, _, step: net.first.requires_grad_(step >= 12)),
    "mode of a layer": lambda: train(before=at(12, lambda net, _: net.norm.eval())),
    "rate of dropout": lambda: train(before=at(12, lambda net, _: setattr(net.dropout, "p", 0.5))),
    "new layer": lambda: train(before=at(12, lambda net, _: setattr(net, "dropout", nn.Tanh()))),
    "reloaded": lambda: train(before=at(12, reload)),
    "late hook": lambda: train(before=at(16, lambda net, _: net.last.register_forward_hook(lambda *io: io[2] * 2))),
    "hook on a weight": lambda: train(before=at(12, lambda net, _: net.last.weight.register_hook(torch.neg))),
    "attribute": lambda: train(
        Net(lambda net, hidden: hidden * net.scale), before=at(12, lambda net, _: setattr(net, "scale", 0.5))
    ),
    "nested attribute": lambda: train(
        Net(lambda net, hidden: hidden * net.options.scale),
        before=at(12, lambda net, _: setattr(net.options, "scale", 0.5)),
    ),
    "global": lambda: train(
        Net(lambda net, hidden: hidden * SCALE), before=lambda net, _, step: set_global(1.0 if step < 12 else 0.5)
    ),
    "closure": with_closure,
    "tensor in place": lambda: train(
        Net(lambda net, hidden: hidden + net.offset), before=lambda net, *_: net.offset.add_(0.1)
    ),
    "tensor replaced": lambda: train(
        Net(lambda net, hidden: hidden + net.offset),
        before=at(12, lambda net, _: setattr(net, "offset", net.offset + 1)),
    ),
}
# These must never be replayed. With what the user is told, if anything.
FALL_BACK = {
    "counter": (lambda: train(Net(count_calls)), "calls"),
    "log": (lambda: train(Net(lambda net, hidden: net.log.append(1) or hidden)), "log"),
    "branch on a value": (lambda: train(Net(lambda net, h: h * 2 if h.mean() > 0.4 else h)), "reads a value"),
    "mask": (lambda: train(Net(lambda net, hidden: hidden + hidden[hidden > 0].mean())), "shape depends"),
    "python's random": (lambda: train(Net(lambda net, h: -h if random.random() < 0.1 else h)), "random numbers"),
    "numpy's random": (lambda: train(Net(lambda net, h: -h if numpy.random.rand() < 0.1 else h)), "random numbers"),
    "annealed": (
        lambda: train(Net(lambda net, h: h * net.scale), before=lambda net, _, step: setattr(net, "scale", 0.9**step)),
        "scale, which keeps changing",
    ),
    "annealed argument": (lambda: train(loss=lambda net, inputs, step: net(inputs, 0.9**step).square().mean()), ""),
    "new shapes": (lambda: train(rows=lambda step: 4 + step), ""),
    "penalty": (lambda: train(loss=penalty(0)), "differentiated again"),
    "own function": (lambda: train(Net(lambda net, hidden: Doubling.apply(hidden))), "Python in its backward"),
    "checkpointing": (lambda: train(Net(lambda net, h: checkpoint(torch.sin, h, use_reentrant=False))), "recomputes"),
}


def optimizer_is_replayed():
    outcome(WORK["schedule"], {"fused_optimizer": True, "cuda_graphs": True})
    return None if counts["steps"] >= STEPS // 2 else f"{counts}: {status.warnings}"


def deleted_model_is_freed():
    gc.collect()
    gc.disable()
    net = Net()
    weight = weakref.ref(net.first.weight)
    outcome(lambda net=net: train(net), {"cuda_graphs": True})
    del net
    gc.enable()
    return None if weight() is None and counts["passes"] else "its weights are still there"


def audit_finds_hidden_state():

    net = Net(lambda net, hidden: hidden * sys.getrecursionlimit() / 1000)

    def change(net, trainer):
        sys.setrecursionlimit(sys.getrecursionlimit() + 1)
        for graphs in model._all:
            graphs._audit_at = 0

    outcome(lambda: train(net, before=at(12, change)), {"cuda_graphs": True})
    return None if "other work" in "".join(status.warnings) and counts["passes"] < 12 else str(status.warnings)


def failed_capture_leaves_cuda_usable():
    if DEVICE != "cuda":
        return None
    with contextlib.suppress(RuntimeError):
        device.Lane().capture(lambda: torch.rand(4, device=DEVICE).sum().item())
        return "the capture did not fail"
    return fault(train)


if __name__ == "__main__":
    checks = {name: lambda case=case: fault(case) for name, case in WORK.items()}
    checks["autocast"] = lambda: fault(WORK["autocast"], tolerance=0.03)
    checks |= {name: lambda case=case: fault(*case) for name, case in FALL_BACK.items()}
    others = (
        optimizer_is_replayed,
        deleted_model_is_freed,
        audit_finds_hidden_state,
        failed_capture_leaves_cuda_usable,
    )
    report(checks | {check.__name__: check for check in others})
