"""Faulty and sound loops. Each runs plainly and recorded, and must come to the same weights and random state.

Usage: learning_cases.py [NAME...]. A line that ends in `# NAME` is the one that the case's finding must name.
"""

import copy
import json
import sys
import warnings

import torch
from torch import nn
from torch.nn import functional

import torchpulse

CASES = {}
DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def case(finding=None, phrase=""):
    def add(function):
        CASES[function.__name__] = (function, finding, phrase)
        return function

    return add


def network(*middle):
    return nn.Sequential(nn.Linear(16, 32), *middle, nn.ReLU(), nn.Linear(32, 4)).to(DEVICE)


def batch():
    x = torch.randn(24, 16).to(DEVICE)
    return x, x[:, :4].argmax(1)


def loss_of(model):
    x, y = batch()
    return functional.cross_entropy(model(x), y)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train(model, optimizer=None, steps=70, after=lambda step: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for step in range(steps):
        update(optimizer, loss_of(model))
        after(step)
    return model


def scaler_for(**options):
    return torch.amp.GradScaler(DEVICE, **options)


@case("not-learning", "holds other parameters")
def rebuilt_model():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    model = network()  # rebuilt_model
    return train(model, optimizer)


@case("not-learning", "Part of the model is not trained")
def replaced_head():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    model[2] = nn.Linear(32, 5).to(DEVICE)  # replaced_head
    return train(model, optimizer)


@case("not-learning", "rate of SGD is 0")
def zero_rate():
    model = network()
    return train(model, torch.optim.SGD(model.parameters(), 0.0))  # zero_rate


@case("not-learning", "no gradient to any parameter")
def detached_loss():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(30):
        update(optimizer, loss_of(model).detach().requires_grad_())
    return model


@case("not-learning", "gone when the optimizer steps")
def cleared_early():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(30):
        loss_of(model).backward()
        optimizer.zero_grad()
        optimizer.step()  # cleared_early
    return model


@case("not-learning", "has never stepped")
def no_step():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(60):
        optimizer.zero_grad()
        loss_of(model).backward()  # no_step
    return model


@case("not-learning", "exactly 0")
def constant_loss():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(60):
        update(optimizer, model(batch()[0])[:, :1].softmax(1).mean())
    return model


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = network(), [nn.Linear(4, 4).to(DEVICE) for _ in range(2)]

    def forward(self, x):
        return self.rest[1](self.rest[0](self.first(x)))


def train_listed(give_all):
    model = Listed()
    others = [weight for layer in model.rest for weight in layer.parameters()] if give_all else []
    optimizer = torch.optim.SGD([*model.parameters(), *others], 0.1)
    for _ in range(60):
        update(optimizer, loss_of(model))
    return model


@case("not-learning", "`rest` is a plain Python collection")
def layers_in_a_list():
    return train_listed(give_all=False)


@case()
def a_list_whose_weights_the_optimizer_has():
    return train_listed(give_all=True)


@case("not-learning", "rounded to bfloat16")
def lost_to_rounding():
    model = network().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6)  # lost_to_rounding
    for _ in range(60):
        x, y = batch()
        update(optimizer, functional.cross_entropy(model(x.bfloat16()), y))
    return model


def scaled_training(scaler, extra):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(70):
        optimizer.zero_grad()
        loss = loss_of(model)
        scaler.scale(loss + extra(loss)).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


@case("not-learning", "GradScaler skips")
def scaler_skips_all():
    return scaled_training(scaler_for(), lambda loss: (loss * 0).sqrt())


@case()
def scaler_finds_its_scale():
    return scaled_training(scaler_for(init_scale=2.0**34), lambda loss: loss.half().float())


def gan(detaches):
    generator, critic = network(nn.BatchNorm1d(32)), nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 1)).to(DEVICE)
    generating, judging = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    for step in range(70):
        fake = generator(batch()[0])
        update(judging, functional.softplus(critic(fake.detach()) - critic(batch()[0][:, :4])).mean())
        update(generating, functional.softplus(-critic(fake.detach() if detaches else fake)).mean())
        if step % 20 == 19:
            with torch.no_grad():
                generator(batch()[0])
    return generator


@case("not-learning", "Other weights change")
def detached_generator():
    return gan(detaches=True)


@case()
def sound_gan():
    return gan(detaches=False)


@case("stale-gradients", "pile up")
def never_cleared():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(30):
        loss_of(model).backward()  # never_cleared
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return model


@case("wrong-mode", "eval mode from step 20")
def left_in_eval_mode():
    model = network(nn.Dropout())

    def validate(step):
        if step % 20 == 19:
            model.eval()  # left_in_eval_mode
            with torch.no_grad():
                loss_of(model)

    return train(model, after=validate)


@case("wrong-mode", "never seen in eval mode")
def validates_in_training_mode():
    model = network(nn.Dropout())

    def validate(step):
        if step % 20 == 19:
            with torch.no_grad():
                model(batch()[0])  # validates_in_training_mode

    return train(model, after=validate)


@case("loss-diverging", "The loss went from")
def diverging():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(60):
        optimizer.param_groups[0]["lr"] = 0.01 if step < 52 else 300
        update(optimizer, model(batch()[0]).sub(1).abs().mean())
    return model


@case("output-not-finite", "layer [1] (Linear)")
def overflow_in_inference():
    model = network(nn.Linear(32, 32)).half().eval()
    with torch.inference_mode():
        model[1].weight *= 3e5
        for _ in range(10):
            model(8 * batch()[0].half())  # overflow_in_inference
    return model


@case("loss-not-finite", "`x`, already held NaN")
def bad_sample():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(30):
        x, y = batch()
        x[3, 3] = float("nan") if step == 20 else 0
        loss = functional.cross_entropy(model(x), y)
        loss.item()
        update(optimizer, loss)
    return model


@case("loss-not-finite", "gradient of step 20 probably")
def root_of_zero():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(30):
        loss = (model(batch()[0]).square().sum() * (step != 20)).pow(0.5)  # root_of_zero
        loss.item()
        update(optimizer, loss)
    return model


@case()
def frozen_layers_and_norms():
    model = network(nn.BatchNorm1d(32), nn.Dropout())
    model[0].requires_grad_(False)
    model[1].eval()
    return train(model)


@case()
def warm_up_from_zero():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-7)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 1000)
    return train(model, optimizer, after=lambda step: schedule.step())


@case()
def first_epoch_at_zero():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    return train(model, optimizer, after=lambda step: optimizer.param_groups[0].update(lr=0.1 * (step >= 30)))


@case()
def accumulation():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(200):
        loss_of(model).backward()
        if step % 40 == 39:
            optimizer.step()
            for weight in model.parameters():
                weight.grad.data.zero_()
    return model


@case()
def validation_with_gradients():
    model = network(nn.Dropout())

    def validate(step):
        if step % 10 == 9:
            model.eval()
            loss_of(model)
            model.train()

    return train(model, after=validate)


@case()
def averaged_teacher():
    model = network(nn.Dropout())
    teacher = copy.deepcopy(model).requires_grad_(False)

    def average(step):
        with torch.no_grad():
            teacher(batch()[0])
            for mean, weight in zip(teacher.parameters(), model.parameters(), strict=True):
                mean.lerp_(weight, 0.1)

    return train(model, after=average)


@case()
def lbfgs_that_converges():
    model = nn.Linear(16, 1).to(DEVICE)
    optimizer, (x, _) = torch.optim.LBFGS(model.parameters()), batch()

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        return loss

    for _ in range(60):
        optimizer.step(closure)
    return model


def rare_rows(sparse):
    model = nn.Embedding(5000, 8, sparse=sparse)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(60):
        update(optimizer, model(torch.randint(100, 5000, (4,))).square().mean())
    return model


@case()
def sparse_gradients():
    return rare_rows(sparse=True)


@case()
def embedding_with_rare_rows():
    return rare_rows(sparse=False)


class Masked(nn.Linear):
    def forward(self, x):
        return functional.pad(super().forward(x), (0, 2), value=float("-inf"))


@case()
def masked_logits():
    return train(Masked(16, 4).to(DEVICE))


@case()
def updates_by_hand():
    model = network()
    for _ in range(40):
        loss_of(model).backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
            weight.grad = None
    return model


@case()
def optimises_the_input():
    model, x = network(nn.Dropout()).eval(), batch()[0].requires_grad_()
    optimizer = torch.optim.Adam([x])
    for _ in range(40):
        update(optimizer, model(x).square().mean())
    return model


@case()
def attribution():
    model = network().eval()
    for _ in range(60):
        model(batch()[0].requires_grad_()).sum().backward()
    return model


@case()
def gradients_for_each_sample():
    model = network()
    weights = dict(model.named_parameters())
    gradient = torch.func.grad(lambda weights, x: torch.func.functional_call(model, weights, x).square().mean())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(20):
        for name, each in torch.func.vmap(gradient, (None, 0))(weights, batch()[0]).items():
            weights[name].grad = each.detach().mean(0)
        optimizer.step()
    return model


def outcome(function):
    torch.manual_seed(0)
    weights = [tensor.flatten().tolist() for tensor in function().state_dict().values()]
    return repr((weights, torch.rand(1).item()))


if __name__ == "__main__":
    expected = {}
    for name in sys.argv[1:] or CASES:
        function, *expected[name] = CASES[name]
        plain = outcome(function)
        with torchpulse.record(name, show=False), warnings.catch_warnings():
            warnings.filterwarnings("error", module="torchpulse")
            assert outcome(function) == plain, name
    print(json.dumps(expected))
