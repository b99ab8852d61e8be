"""`cuda_graphs` and what a script does with a model's arguments, results and gradients."""

import collections
import dataclasses

import torch
import torch.nn.functional as F
from graph_harness import DEVICE, STEPS, report
from graph_parts import CHECKS, Model, batch, case, error, mlp, normed, result, sgd, train, two_heads
from torch import nn


@case()
def clipping_hooks_and_an_unused_head():
    net = two_heads()
    for one in net.parameters():
        one.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return train(net, loss=lambda step: error(net(batch())[0]))


@case()
def clipping_hooks_and_a_detached_target():
    net = Model(lambda net, x: net.online(x) - net.target(x).detach(), online=mlp(), target=mlp())
    for one in net.parameters():
        one.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return train(net)


@case()
def hook_on_an_unused_result():
    net = two_heads()

    def loss(step):
        outputs = net(batch())
        for one in outputs:
            one.register_hook(lambda gradient: gradient * 0.5)
        return error(outputs[0])

    return train(net, loss=loss)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, value: value.clone())
    backward = staticmethod(lambda context, gradient: -gradient)


@case()
def reversal_layer_before_an_unused_head():
    encoder = mlp()
    heads = Model(lambda net, x, code: (net.main(x), net.extra(code)), main=mlp(), extra=mlp(3))
    trainer = torch.optim.AdamW([*encoder.parameters(), *heads.parameters()], 0.01, weight_decay=0.1)
    return train(
        encoder, heads, trainer=trainer, loss=lambda _: error(heads(batch(), Reverse.apply(encoder(batch())))[0])
    )


@case()
def a_backward_each_with_an_encoder_before_one():
    encoder = mlp()
    heads = Model(lambda net, x, code: (net.actor(x), net.critic(code)), actor=mlp(), critic=mlp(3))

    def loss(step):
        action, value = heads(batch(), encoder(batch()).tanh())
        error(action).backward()
        return error(value)

    return train(encoder, heads, loss=loss)


@case(replays=0)
def forward_replaces_an_item_of_its_batch():
    def work(net, items):
        items["x"] = F.normalize(items["x"])
        return net.body(items["x"])

    net = Model(work, body=mlp(6, 6))

    def loss(step):
        items = {"x": batch()}
        return F.mse_loss(net(items), items["x"])

    return train(net, loss=loss)


def stacked_cells(net, inputs, states):
    for at, cell in enumerate(net.cells):
        inputs = states[at] = cell(inputs, states[at])
    return net.last(inputs)


@case(replays=0)
def forward_updates_a_list_of_states():
    net = Model(stacked_cells, cells=nn.ModuleList(nn.GRUCell(6, 6) for _ in range(2)), last=nn.Linear(6, 3))

    def loss(step):
        states = [batch() * 0, batch() * 0]
        return sum(error(net(batch(), states)) for _ in range(4))

    return train(net, loss=loss)


@case(replays=0)
def rollout_updates_a_list_of_states():
    class Agent(Model):  # a class that has been trained is not replayed without gradients
        pass

    net = Agent(stacked_cells, cells=nn.ModuleList(nn.GRUCell(6, 6) for _ in range(2)), last=nn.Linear(6, 3))
    states = [batch() * 0, batch() * 0]
    with torch.no_grad():
        return [net(batch(), states) for _ in range(STEPS)]


@case()
def results_are_stored_in_the_batch_and_a_head_joins():
    net = Model(lambda net, items: (net.main(items["x"]), net.extra(items["x"])), main=mlp(), extra=mlp())

    def loss(step):
        items = {"x": batch()}
        items["main"], items["extra"] = net(items)
        return error(items["main"]) + (error(items["extra"]) if step >= 15 else 0)

    return train(net, loss=loss)


@case()
def fast_weights_as_attributes_after_pretraining():
    def work(net, inputs):
        weight = net.last.weight
        return F.linear(net.body(inputs), weight if weight.fast is None else weight.fast)

    net = Model(work, body=mlp(), last=nn.Linear(3, 3, bias=False))
    weight = net.last.weight

    def loss(step):
        weight.fast = None
        if step >= 10:
            weight.fast = weight - 0.5 * torch.autograd.grad(error(net(batch())), weight)[0]
        return error(net(batch()))

    return train(net, loss=loss)


@case()
def option_on_a_parameter():
    net = Model(lambda net, x: net.body(x) * net.body[0].weight.scale, body=mlp())
    return train(net, before=lambda step: setattr(net.body[0].weight, "scale", 1 / (1 + step // 10)))


@case(replays=0)
def results_alias_and_one_is_edited():
    net = Model(lambda net, x: ((out := net.body(x)), out[:, :2]), body=mlp())

    def loss(step):
        whole, part = net(batch())
        whole /= 2
        return error(whole) + error(part)

    return train(net, loss=loss)


@case(replays=0)
def result_aliases_a_detached_one():
    net = Model(lambda net, x: ((out := net.body(x)), out.detach()), body=mlp())

    def loss(step):
        logits, scores = net(batch())
        logits /= 2
        return error(logits) * scores.abs().mean()

    return train(net, loss=loss)


@case()
def input_buffer_is_refilled_and_a_head_joins():
    net, inputs = Model(lambda net, x: (net.main(x / 2), net.extra(x / 2)), main=mlp(), extra=mlp()), batch()

    def loss(step):
        main, extra = net(inputs)
        inputs.copy_(batch())
        return error(main) + (error(extra) if step >= 15 else 0)

    return train(net, loss=loss)


@case(replays=5)
def layer_is_frozen_between_two_backward_passes():
    net = two_heads()

    def loss(step):
        main, extra = net.requires_grad_(True)(batch())
        if step < 12:
            return error(main) + error(extra)
        error(main).backward()
        net.main.requires_grad_(False)
        return error(extra)

    return train(net, loss=loss)


@case(replays=1)
def batched_gradients_for_surgery():
    net, losses = mlp(), []
    trainer, weights = sgd(net), list(net.parameters())
    for _ in range(STEPS):
        tasks = (net(batch()) - 1).square().mean(0)
        rows = torch.autograd.grad(tasks, weights, torch.eye(3, device=DEVICE), is_grads_batched=True)
        for one, row in zip(weights, rows, strict=True):
            one.grad = row.mean(0)
        trainer.step()
        losses.append(tasks.detach())
    return result(losses, net)


@case()
def vectorized_jacobian_now_and_then():
    net, seen = mlp(), []

    def before(step):
        seen.append(torch.autograd.functional.jacobian(net, batch(), vectorize=True))

    return train(net, before=before) + seen


@case(replays=0)
def forward_mode_derivative_without_gradients():
    class Field(Model):
        pass

    net, seen, dual = Field(lambda net, x: net.body(x), body=mlp()), [], torch.autograd.forward_ad
    for _ in range(STEPS):
        with torch.no_grad(), dual.dual_level():
            seen.append(dual.unpack_dual(net(dual.make_dual(batch(), batch()))).tangent.clone())
    return seen


@dataclasses.dataclass
class Output(collections.OrderedDict):
    loss: object = None
    logits: object = None

    def __post_init__(self):
        for field in dataclasses.fields(self):
            self[field.name] = getattr(self, field.name)

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        super().__setattr__(key, value)


@case()
def output_with_loss_and_logits():
    net = Model(lambda net, x: Output(error(logits := net.body(x)), logits), body=normed())

    def loss(step):
        out = net(batch())
        out.logits /= 2
        return out.loss + out["logits"].square().mean()

    return train(net, loss=loss)


@dataclasses.dataclass
class Posterior:
    moments: object

    def __post_init__(self):
        self.mean, self.logvar = self.moments.chunk(2, 1)
        self.std = (0.5 * self.logvar).exp()


@case(replays=0)
def dataclass_result_with_derived_attributes():
    net = Model(lambda net, x: Posterior(net.body(x)), body=mlp(6, 4))
    return train(net, loss=lambda step: error((out := net(batch())).moments) + error(out.std))


@case()
def empty_container_in_the_result_is_filled():
    net = Model(lambda net, x: (net.body(x), {}, []), body=mlp())

    def loss(step):
        out, logs, extras = net(batch())
        extras.append(out.detach().abs().mean())
        return error(out) * sum(extras)

    return train(net, loss=loss)


@case()
def dataclass_result_with_a_derived_metric():
    @dataclasses.dataclass
    class Scores:
        logits: object

        def __post_init__(self):
            self.confidence = self.logits.detach().softmax(1).amax(1).mean()

    net, seen = Model(lambda net, x: Scores(net.body(x)), body=mlp()), []

    def loss(step):
        out = net(batch())
        seen.append(out.confidence)
        return error(out.logits)

    return train(net, loss=loss) + seen


@case()
def metrics_dict_in_the_result_is_filled_and_kept():
    net, history = Model(lambda net, x: (net.body(x), {"kind": "plain"}), body=mlp()), []

    def loss(step):
        out, logs = net(batch())
        logs["loss"] = error(out).item()
        history.append(logs)
        return error(out)

    return train(net, loss=loss) + [torch.tensor([logs["loss"] for logs in history])]


if __name__ == "__main__":
    report(CHECKS)
