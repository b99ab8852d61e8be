"""Scripts that would notice the probe. Each returns what it saw, with and without a recording."""

import contextlib
import gc
import io
import json
import tempfile
import warnings
import weakref

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset

import torchpulse

CASES = []


def case(script):
    CASES.append(script)
    return script


def train(model, batches=None):
    optimizer = torch.optim.SGD(nn.Module.parameters(model), 0.01)
    for batch in batches or [torch.randn(4, 8) for _ in range(10)]:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def layers():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))


@case
def lengths():
    calls = []

    class Rows(Dataset):
        def __len__(self):
            calls.append("dataset")
            return 24

        def __getitem__(self, index):
            return torch.full((8,), index / 24)

    class Batches:
        @property
        def batch_size(self):
            calls.append("batch_size")
            return 4

        def __iter__(self):
            return iter(torch.randperm(24).view(6, 4).tolist())

        def __len__(self):
            calls.append("sampler")
            return sum(1 for _ in self)

    model = layers()
    loaders = [DataLoader(Rows(), batch_sampler=Batches()), DataLoader(Rows(), 3, True)]
    loaders.append(DataLoader(Subset(Rows(), range(10)), 2))
    return [train(model, iter(loader)) for loader in loaders], calls


@case
def overrides():
    calls = []

    class Model(nn.Linear):
        def parameters(self, recurse=True):
            calls.append("parameters")
            return [self.weight]

        def modules(self):
            calls.append("modules")
            return [self]

        def __getattr__(self, name):
            calls.extend([name] if name not in ("weight", "bias") else [])
            return super().__getattr__(name)

    return train(Model(8, 1)), calls


@case
def function_mode():
    calls = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **(kwargs or {}))

    model = layers()
    with Mode():
        loss = train(model, DataLoader(torch.ones(24, 8), 4))
    return loss, calls


@case
def parameter_subclass():
    calls = []

    class Watched(nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs or {})

    model = nn.Linear(8, 1)
    model.weight = Watched(model.weight.detach())
    return train(model), calls


@case
def lifetimes():
    model = layers()
    train(model)
    loss = model(torch.ones(4, 8)).sum()
    if hasattr(torch.amp, "GradScaler"):
        torch.amp.GradScaler("cpu").scale(loss)
    references = [weakref.ref(loss), weakref.ref(model), weakref.ref(model[0].weight)]
    del loss, model
    gc.collect()
    return [reference() is None for reference in references]


@case
def swapped_parameters():
    model = nn.Linear(8, 1)
    train(model)
    if hasattr(torch.utils, "swap_tensors"):
        torch.utils.swap_tensors(model.weight, nn.Parameter(torch.ones(1, 8)))
    return train(model)


@case
def tracing():
    from torch.utils.tensorboard import SummaryWriter

    model = layers()
    train(model)
    with tempfile.TemporaryDirectory() as folder, SummaryWriter(folder) as writer:
        with contextlib.redirect_stdout(io.StringIO()):
            writer.add_graph(model, torch.ones(4, 8))
    trace = getattr(torch.jit, "trace", None)
    return trace and [node.kind() for node in trace(model.eval(), torch.ones(4, 8)).inlined_graph.nodes()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    train(layers())
    results = {}
    for script in CASES:
        torch.manual_seed(0)
        plain = script()
        torch.manual_seed(0)
        with torchpulse.record(script.__name__):
            results[script.__name__] = [plain, script()]
    print(json.dumps(results))
