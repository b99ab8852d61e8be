"""`cuda_graphs` under whole methods of training, such as a VAE, MAML or an actor with a critic."""

import torch
import torch.nn.functional as F
from graph_harness import STEPS, report
from graph_parts import CHECKS, Model, batch, case, error, mlp, normed, result, sgd, train, two_heads
from torch import nn


def vae_work(net, inputs):
    mean, logvar = net.encode(inputs).chunk(2, 1)
    code = mean + torch.randn_like(mean) * (0.5 * logvar).exp()
    return net.decode(code), mean, logvar, code


def vae_loss(net, step):
    inputs = batch()
    out, mean, logvar, _ = net(inputs)
    return F.mse_loss(out, inputs) + (step >= 8) * (mean.square() + logvar.exp() - logvar).mean()


@case()
def vae():
    net = Model(vae_work, encode=mlp(6, 4), decode=mlp(2, 6))
    return train(net, loss=lambda step: vae_loss(net, step))


@case(replays=5)
def vae_with_late_adaptive_weight_and_second_order():
    net = Model(vae_work, encode=mlp(6, 4), decode=mlp(2, 6))

    def loss(step):
        value = vae_loss(net, step)
        if step >= 12:
            slopes = torch.autograd.grad(value, list(net.parameters()), create_graph=True)
            value = value + sum(one.square().sum() for one in slopes) * 0.1
        return value

    return train(net, loss=loss)


@case()
def truncated_bptt():
    net = Model(
        lambda net, x, h: (net.last((r := net.cells(x, h))[0]), r[1]), cells=nn.LSTM(6, 5), last=nn.Linear(5, 3)
    )
    state = [None]

    def loss(step):
        total, hidden = 0, state[0]
        for _ in range(3):
            out, hidden = net(batch()[:, None], hidden)
            total = total + error(out)
        state[0] = tuple(one.detach() for one in hidden)
        return total

    return train(net, loss=loss)


@case()
def sharpness_aware():
    net = normed()

    def loss(step):
        inputs = batch()
        error(net(inputs)).backward()
        old = [one.data.clone() for one in net.parameters()]
        for one in net.parameters():
            one.data.add_(one.grad, alpha=0.05)
        net.zero_grad()
        error(net(inputs)).backward()
        for one, value in zip(net.parameters(), old, strict=True):
            one.data.copy_(value)
        return torch.zeros((), requires_grad=True)

    return train(net, loss=loss)


@case(tolerance=2e-3)
def lbfgs():
    net, inputs = mlp(), batch()
    trainer = torch.optim.LBFGS(net.parameters(), 0.1, max_iter=3)

    def closure():
        trainer.zero_grad()
        (value := error(net(inputs))).backward()
        return value

    return result([trainer.step(closure) for _ in range(8)], net)


@case()
def gradient_surgery_and_state_edits():
    net = mlp()
    trainer, weights = torch.optim.Adam(net.parameters(), 0.01), list(net.parameters())
    for step in range(STEPS):
        out = net(batch())
        first, second = (torch.autograd.grad(error(out[:, at]), weights, retain_graph=not at) for at in (0, 1))
        for one, a, b in zip(weights, first, second, strict=True):
            one.grad = a.sub_(b * (a * b).sum().clamp(max=0)).add_(b)
        trainer.step()
        if step % 7 == 6:
            trainer.state[weights[0]]["exp_avg"] = torch.zeros_like(weights[0])
            trainer.state[weights[1]]["step"].zero_()
            del trainer.state[weights[2]]
    return result([], net)


@case()
def betas_edited_in_a_list():
    net = mlp()
    trainer = torch.optim.Adam([{"params": net.parameters(), "betas": [0.9, 0.999]}], 0.01)
    return train(
        net, trainer=trainer, before=lambda step: trainer.param_groups[0]["betas"].__setitem__(0, 0.9 - step / 40)
    )


@case(replays=4)
def maml_with_functional_call_after_pretraining():
    net = mlp()

    def loss(step):
        own = dict(net.named_parameters())
        if step >= 10:
            slopes = torch.autograd.grad(error(net(batch())), list(own.values()), create_graph=True)
            own = {name: one - 0.1 * slope for (name, one), slope in zip(own.items(), slopes, strict=True)}
        return error(torch.func.functional_call(net, own, batch()))

    return train(net, loss=loss)


@case(replays=0)
def distillation_with_stored_features():
    def work(net, inputs):
        net.features = net.body(inputs)
        return net.head(net.features)

    student, teacher = (Model(work, body=mlp(), head=mlp(3)) for _ in range(2))

    def loss(step):
        inputs = batch()
        with torch.no_grad():
            target = teacher(inputs)
        return error(student(inputs) - target) + error(student.features - teacher.features)

    return train(student, loss=loss)


@case(replays=0)
def policy_with_a_distribution():
    def work(net, inputs):
        choice = torch.distributions.Normal(net.body(inputs), 1.0, validate_args=False)
        return (action := choice.sample()), choice.log_prob(action)

    net = Model(work, body=mlp())
    return train(net, loss=lambda step: ((out := net(batch()))[1] * out[0].square()).mean())


@case(replays=1)
def critic_learns_every_fourth_step():
    net, values = two_heads(), []
    critic = sgd(net.extra)

    def loss(step):
        action, value = net(batch())
        values.append(value)
        if step % 4 == 3:
            critic.zero_grad()
            error(torch.cat(values)).backward()
            critic.step()
            values.clear()
        return error(action)

    return train(net, loss=loss, trainer=sgd(net.main))


@case(replays=1)
def critic_learns_every_eighth_step_from_kept_values():
    net, values = two_heads(), []
    critic = sgd(net.extra)

    def before(step):
        if step % 8 == 7:
            critic.zero_grad()
            error(torch.cat(values)).backward()
            critic.step()
            values.clear()

    def loss(step):
        action, value = net(batch())
        values.append(value)
        return error(action)

    return train(net, loss=loss, before=before, trainer=sgd(net.main))


if __name__ == "__main__":
    report(CHECKS)
