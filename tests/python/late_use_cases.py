"""What scripts do late in a run, or after it, gives under a recipe what it gives without one.

Usage: late_use_cases.py SETTINGS [USE...]. Prints, as JSON, the uses whose results differ.
"""

import copy
import io
import json
import logging
import multiprocessing
import os
import sys
import traceback
import warnings

import torch
from torch import nn

import torchpulse

X = torch.linspace(-1, 1, 32).reshape(4, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        return self.last(self.first(x).tanh())


def step(model, optimizer, loss=lambda output: output.square().mean()):
    optimizer.zero_grad()
    loss(model(X)).backward()
    optimizer.step()


def trained(kind=Net, **options):
    """The weights are reset afterwards, so that any difference comes from the late use."""
    torch.manual_seed(0)
    model = kind()
    weights = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        step(model, optimizer, **options)
    model.load_state_dict(weights)
    model.zero_grad()
    return model


def numbers(*tensors):
    return [number for tensor in tensors for number in tensor.detach().flatten().tolist()]


def gradients(model):
    return numbers(*(parameter.grad for parameter in model.parameters() if parameter.grad is not None))


# A result is (what must be equal, numbers that may differ by the rounding of 16 bits).


def use_evaluation_of_the_model_and_of_a_copy():
    model = trained().eval()
    with torch.no_grad():
        return numbers(model(X), copy.deepcopy(model)(X)), []


def use_a_wrapper_for_evaluation_and_one_for_training():
    model = trained()
    with torch.no_grad():
        evaluated = numbers(nn.Sequential(model, nn.Identity()).eval()(X))
    nn.Sequential(model, nn.Tanh()).train()(X).sum().backward()
    return evaluated, gradients(model)


def use_numpy_inside_and_outside():
    class Policy(Net):
        def forward(self, x):
            self.kept = super().forward(x)
            return torch.distributions.Normal(self.kept, 1.0) if self.training else self.kept.detach().numpy()

    model = trained(Policy, loss=lambda normal: normal.loc.square().mean())
    mean = model(X).mean.detach().numpy()
    return [str(mean.dtype), model.kept.detach().numpy().shape, str(model.eval()(X).dtype)], mean.flatten().tolist()


def use_state_that_forward_keeps():
    class Recurrent(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("hidden", torch.zeros(4, 8))
            self.table = torch.ones(1, dtype=torch.bfloat16)
            self.pair, self.history = (X, X), []

        def forward(self, x):
            hidden = self.first(x) + self.first(self.hidden) + self.first(self.pair[0].detach())
            self.hidden, self.pair = hidden.detach().clone(), (hidden, hidden)
            self.history.append(hidden.detach())
            return self.last(hidden)

    model = trained(Recurrent)
    model(X)
    types = [str(tensor.dtype) for tensor in (model.state_dict()["hidden"], model.table, *model.history)]
    return types, numbers(model.eval()(X))


def use_a_grad_scaler_of_the_scripts_own():
    model = trained()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 1024)
    scaler.scale(model(X).sum()).backward()
    scaler.step(optimizer)
    return [], gradients(model)


def use_a_checkpoint_of_the_optimizer():
    model = trained()
    optimizer = torch.optim.Adam(model.parameters())
    step(model, optimizer)
    return optimizer.state_dict()["param_groups"], []


def use_a_late_branch_that_needs_float32_and_the_usual_layout():
    class Late(nn.Conv2d):
        late = False

        def __init__(self):
            super().__init__(2, 2, 1)

        def forward(self, x):
            y = super().forward(x.reshape(1, 2, 4, 4) if x.dim() == 2 else x)
            return torch.zeros(32).index_add(0, torch.arange(32), y.view(-1)) if self.late else y

    model = trained(Late)
    model.late = True
    image = X.reshape(1, 2, 4, 4)
    output, exact = model(image), nn.functional.conv2d(image, model.weight, model.bias).flatten()
    return torch.allclose(output, exact, atol=1e-6), numbers(output)  # a compiler may change the last bit


def use_quantising():
    model = torch.ao.quantization.quantize_dynamic(trained().eval(), inplace=True)
    return numbers(model(X), model.train()(X)), []


def use_export():
    program = torch.export.export(trained(), (X,))
    return [program.graph_module.code, numbers(program.module()(X))], []


def use_fx():
    return torch.fx.symbolic_trace(nn.Sequential(trained())).code, []


def use_torchscript():
    if torch.__version__ >= "2.9":  # tracing and scripting are on their way out
        return None, []
    graphs = [torch.jit.trace(model, X).inlined_graph for model in (Net(), trained())]
    return [[node.kind() for graph in graphs for node in graph.nodes()], numbers(torch.jit.script(trained())(X))], []


def use_legacy_onnx():
    if torch.__version__ >= "2.9":
        return None, []
    import onnx

    file = io.BytesIO()
    torch.onnx.export(trained(), (X,), file, dynamo=False)
    return [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node], []


def use_gradients_for_each_sample():
    model = trained()
    return numbers(torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))(X)), []


def use_input_gradient():
    model, x, shift = trained(), X.clone().requires_grad_(), torch.zeros(8, requires_grad=True)
    model(x).sum().backward()
    model(X + shift).mean().backward()
    return None, numbers(x.grad, shift.grad)


def use_clipping_hooks():
    model = trained()
    for parameter in model.parameters():
        parameter.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
    model(X).mean().backward()
    return None, gradients(model)


def use_checkpointing():
    class Frugal(Net):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(self.last, self.first(x), use_reentrant=True)

    model = trained(Frugal)
    for _ in range(2):
        model(X).mean().backward()
    return None, gradients(model)


def use_gradient_penalty():
    model, x = trained(), X.clone().requires_grad_()
    output = model(x).sum()
    [slope] = torch.autograd.grad(output, x, create_graph=True)
    (output + 10 * slope.square().sum()).backward()
    return None, gradients(model)


def use_gradient_penalty_through_several_graphs():
    class Broken(Net):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(8, eps=1)

        def forward(self, x):
            hidden = self.norm(self.first(x))
            torch._dynamo.graph_break()
            return self.last((hidden.tanh() * x).reshape(2, 2, 8))

    model, x = trained(Broken), X.cos().requires_grad_()
    [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    slope.square().sum().backward()
    return model.norm.num_batches_tracked.item(), gradients(model)


def use_penalty_on_the_weights_gradients():
    model = trained()
    slopes = torch.autograd.grad(model(X).square().sum(), list(model.parameters()), create_graph=True)
    sum(slope.square().sum() for slope in slopes).backward()
    return None, gradients(model)


def use_two_backward_passes():
    model = trained()
    output = model(X)
    output.sum().backward(retain_graph=True)
    output.mean().backward()
    return None, gradients(model)


def use_hooks_that_come_and_go():
    model, seen = trained(), []
    handle = model.first.register_forward_hook(lambda module, inputs, output: seen.append(output))
    model(X)
    handle.remove()
    model(X)
    return numbers(*seen), []


def use_unfreezing():
    weights = []
    for kind, options in ((torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5}), (torch.optim.AdamW, {"eps": 0.1})):
        model = trained()
        model.first.requires_grad_(False)
        optimizer = kind(model.parameters(), 0.05, **options)
        for number in range(6):
            model.first.requires_grad_(number >= 3)
            step(model, optimizer)
        weights += numbers(*model.parameters())
    return None, weights


def use_a_change_of_layout():
    torch.manual_seed(0)
    model = nn.Conv2d(2, 3, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.05, eps=0.1)
    for number in range(6):
        if number == 3:
            model.to(memory_format=torch.channels_last)
        optimizer.zero_grad()
        model(X.reshape(1, 2, 4, 4)).square().mean().backward()
        optimizer.step()
    return None, numbers(*model.parameters())


def in_a_fork(use, settings):
    """A recipe lasts for its process, and a setting that has stepped aside would hide the next fault."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            if settings:
                torchpulse.apply(settings)
            sender.send(use())
        except BaseException:
            sender.send((traceback.format_exc() + str(settings), []))
        os._exit(0)
    sender.close()
    result = receiver.recv()
    os.waitpid(child, 0)
    return result


def agree(plain, tuned, tolerance):
    if plain[0] != tuned[0] or len(plain[1]) != len(tuned[1]):
        return False
    largest = max(map(abs, plain[1]), default=0)
    return all(abs(old - new) <= tolerance * largest for old, new in zip(plain[1], tuned[1], strict=True))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.optim.SGD([torch.ones(1)], lr=1).step()  # imports what every fork would
    settings = json.loads(sys.argv[1])
    differences = {}
    for name in sys.argv[2:] or [name[4:] for name in dir() if name.startswith("use_")]:
        plain, tuned = (in_a_fork(globals()[f"use_{name}"], recipe) for recipe in (None, settings))
        if not agree(plain, tuned, 0.03 if "precision" in settings else 1e-4):
            differences[name] = [plain, tuned]
    print(json.dumps(differences))
