"""`cuda_graphs` in the loops of real scripts: several models, several results, and changes along the way."""

import contextlib
import copy
import sys
import types
import weakref

import torch
import torch.nn.functional as F
from graph_harness import DEVICE, STEPS, counts, fault, outcome, report
from graph_parts import CHECKS, Model, batch, case, check, error, features_and_logits, mlp, normed, result, sgd, train
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from torchpulse._recipe.graphs import model


@case()
def triplet_encoder_is_unfrozen():
    encoder, head = mlp().requires_grad_(False), mlp(3)

    def loss(step):
        return F.triplet_margin_loss(*head(torch.stack([encoder(batch()) for _ in range(3)])))

    return train(encoder, head, loss=loss, before=lambda step: encoder.requires_grad_(step >= 10))


@case(replays=3)
def auxiliary_loss_reaches_an_encoder_late():
    encoder = mlp()
    heads = Model(lambda net, x, code: (net.main(x), net.extra(code)), main=mlp(), extra=mlp(3))

    def loss(step):
        inputs = batch()
        main, extra = heads(inputs, encoder(inputs))
        return error(main) + (error(extra) if step >= 10 else 0)

    return train(encoder, heads, loss=loss)


@case(replays=1)
def actor_and_critic_have_a_backward_each():
    net = Model(lambda net, x: (net.actor(x), net.critic(x)), actor=mlp(), critic=mlp())

    def loss(step):
        action, value = net(batch())
        error(action).backward()
        return error(value)

    return train(net, loss=loss)


@case(replays=1)
def gradient_for_returned_features():
    net = Model(features_and_logits, body=mlp(), head=mlp(3))

    def loss(step):
        features, logits = net(batch())
        [slope] = torch.autograd.grad(error(logits), features, retain_graph=True)
        return error(logits) + error(features + slope.sign() * 0.1)

    return train(net, loss=loss)


@case(replays=1)
def hook_scales_gradient_of_returned_features():
    net = Model(features_and_logits, body=mlp(), head=mlp(3))

    def loss(step):
        features, logits = net(batch())
        features.register_hook(lambda gradient: None if gradient is None else gradient * 0.1)
        return error(logits)

    return train(net, loss=loss)


@case()
def checkpoint_around_model_and_loss_begins_late():
    net = normed()

    def work(inputs):
        return error(net(inputs))

    return train(net, loss=lambda step: checkpoint(work, batch(), use_reentrant=False) if step >= 15 else work(batch()))


@case(replays=0)
def checkpoint_around_each_block():
    blocks = mlp(6, 6), mlp()

    def loss(step):
        hidden = batch()
        for block in blocks:
            hidden = checkpoint(block, hidden, use_reentrant=False)
        return error(hidden)

    return train(*blocks, loss=loss)


@case()
def float32_layer_under_autocast():
    def work(net, inputs):
        with torch.autocast(DEVICE, enabled=False):
            return net.exact(inputs)

    net, gradients = Model(work, exact=mlp()), []
    net.exact[0].weight.register_hook(lambda gradient: gradients.append(gradient.clone()))

    def loss(step):
        with torch.autocast(DEVICE, torch.bfloat16):
            return error(net(batch()))

    return train(net, loss=loss) + gradients


@case(replays=0)
def old_style_backward_hook_with_a_schedule():
    net, options = mlp(), types.SimpleNamespace(scale=1.0)
    net[1].register_backward_hook(lambda layer, into, out: (into[0] * options.scale,))
    return train(net, before=lambda step: setattr(options, "scale", 1 - step / 10))


@case()
def teacher_averaged_through_data_in_forward():
    def work(net, inputs):
        with torch.no_grad():
            net.teacher.weight.data.lerp_(net.student.weight.data, 0.05)
            target = net.teacher(inputs)
        return net.student(inputs) - target

    net = Model(work, student=nn.Linear(1024, 1024), teacher=nn.Linear(1024, 1024).requires_grad_(False))
    return train(net, loss=lambda step: error(net(torch.randn(2, 1024, device=DEVICE))))


@case()
def expanded_constant():
    grid = torch.linspace(0, 1, 6, device=DEVICE).expand(8, 6)
    return train(Model(lambda net, x: net.body(x + net.grid), body=normed(), grid=grid))


@case()
def epoch_read_through_a_weak_reference():
    class Trainer:
        epoch = 0

    owner = Trainer()
    net = Model(lambda net, x: net.body(x) / (1 + net.owner().epoch), body=mlp(), owner=weakref.ref(owner))
    return train(net, before=lambda step: setattr(owner, "epoch", step // 10))


@case()
def settings_imported_inside_forward():
    def work(net, inputs):
        import settings_of_the_script

        return net.body(inputs) / settings_of_the_script.temperature

    settings = sys.modules["settings_of_the_script"] = types.ModuleType("settings_of_the_script")
    settings.__file__ = "settings_of_the_script.py"
    return train(Model(work, body=mlp()), before=lambda step: setattr(settings, "temperature", 1 + step // 10))


@case()
def neurons_pruned_by_slicing_data():
    net = mlp()

    def before(step):
        if step == 15:
            net[2].weight.data, net[2].bias.data = net[2].weight.data[:2], net[2].bias.data[:2]

    return train(net, before=before, trainer=torch.optim.SGD(net.parameters(), 0.05))


@case()
def second_head_joins_with_a_switch_between_calls():
    def work(net, inputs):
        hidden = net.body(inputs) * net.width
        return hidden, net.extra(hidden)

    net = Model(work, body=mlp(), extra=mlp(3), width=1.0)

    def loss(step):
        net.width = 1.0
        main, extra = net(batch())
        net.width = 0.25
        with torch.no_grad():
            target = net(batch())[0]
        return error(main - target) + (error(extra) if step >= 15 else 0)

    return train(net, loss=loss)


@case()
def bad_batch_is_caught_and_skipped():
    net = Model(lambda net, x, target: F.mse_loss(net.body(x), target), body=normed())

    def before(step):
        if step == 15:
            with contextlib.suppress(RuntimeError):
                net(batch(), torch.ones(7, 3, device=DEVICE))

    return train(net, before=before, loss=lambda step: net(batch(), torch.ones(8, 3, device=DEVICE)))


@case(replays=0)  # cuDNN keeps the state of its dropout out of sight
def lstm_with_dropout():
    cells = nn.LSTM(6, 8, 2, dropout=0.3)
    return train(Model(lambda net, x: net.last(net.cells(x[:, None])[0]), cells=cells, last=nn.Linear(8, 3)))


@case()
def ema_swap_swa_and_rollback():
    net = normed()
    trainer, average = torch.optim.AdamW(net.parameters(), 0.01), torch.optim.swa_utils.AveragedModel(net)
    shadow, saved, scores = [one.detach().clone() for one in net.parameters()], [], []

    def swap():
        for at, one in enumerate(net.parameters()):
            one.data, shadow[at] = shadow[at], one.data

    def before(step):
        average.update_parameters(net)
        for own, one in zip(shadow, net.parameters(), strict=True):
            own.lerp_(one.data, 0.1)
        if step % 8 == 7:
            swap()
            with torch.no_grad():
                scores.append(error(net.eval()(batch())))
            net.train()
            swap()
            torch.optim.swa_utils.update_bn([batch(), batch()], net)
        if step == 8:
            saved.extend(copy.deepcopy((net.state_dict(), trainer.state_dict())))
        if step in (14, 20):
            net.load_state_dict(copy.deepcopy(saved[0]))
            trainer.load_state_dict(copy.deepcopy(saved[1]))

    return train(net, before=before, trainer=trainer) + scores + list(average.parameters())


@case(tolerance=2e-3)
def scaler_clipping_accumulation_and_overflow():
    net, losses = mlp(), []
    trainer, scaler = sgd(net), torch.amp.GradScaler(DEVICE, init_scale=64.0, growth_interval=4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(trainer, STEPS)
    for step in range(STEPS):
        for _ in range(2):
            with torch.autocast(DEVICE, torch.float16):
                value = error(net(batch()).float())
            scaler.scale(value * (1e30 if step == 15 else 1)).backward()
        scaler.unscale_(trainer)
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        scaler.step(trainer)
        scaler.update()
        schedule.step()
        trainer.zero_grad(set_to_none=step % 10 < 5)
        losses.append(value.detach())
    return result(losses, net)


@case()
def tied_transformer_with_new_group_and_reset_state():
    block = nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True)
    parts = dict(embed=nn.Embedding(11, 16, padding_idx=0), block=block, out=nn.Linear(16, 11, bias=False))
    net = Model(lambda net, words: net.out(net.block(net.embed(words))), **parts)
    net.out.weight = net.embed.weight
    trainer = sgd(net.embed)

    def before(step):
        net.zero_grad()
        if step == 10:
            trainer.add_param_group({"params": list(block.parameters()), "lr": 0.01, "nesterov": True})
        if step == 20:
            trainer.state.clear()

    def loss(step):
        words = torch.randint(11, (4, 6), device=DEVICE)
        return F.cross_entropy(net(words[:, :-1]).flatten(0, 1), words[:, 1:].flatten())

    return train(net, loss=loss, before=before, trainer=trainer)


@case(replays=6)
def pruning_parametrization_and_norm_momentum():
    net = normed()
    changes = {
        6: lambda: prune.l1_unstructured(net[0], "weight", 0.3),
        10: lambda: prune.remove(net[0], "weight"),
        16: lambda: parametrizations.spectral_norm(net[4]),
        21: lambda: setattr(net[1], "momentum", 0.5),
        23: lambda: setattr(net[1], "momentum", None),
    }
    return train(net, before=lambda step: changes.get(step, int)())


@case()
def spectral_gan_with_lazy_penalty():
    maker, judge, losses = mlp(6, 6), mlp(6, 1), []
    parametrizations.spectral_norm(judge[0])
    trainers = sgd(maker), sgd(judge)
    for step in range(STEPS):
        judge.requires_grad_(True).zero_grad()
        real, fake = batch().requires_grad_(), maker(batch())
        score = judge(real)
        value = F.softplus(-score).mean() + F.softplus(judge(fake.detach())).mean()
        if step % 16 == 15:
            value = value + 5 * torch.autograd.grad(score.sum(), real, create_graph=True)[0].square().mean()
        value.backward()
        trainers[1].step()
        maker.zero_grad()
        F.softplus(-judge(fake)).mean().backward()
        trainers[0].step()
        losses.append(value.detach())
    return result(losses, maker, judge)


@case()
def out_of_memory_recovery_and_reseeding():
    net = normed()

    def before(step):
        if step in (10, 11, 20):
            with contextlib.suppress(RuntimeError):
                outputs = net(batch())
                outputs.new_empty(1 << 50)
            if DEVICE == "cuda":
                torch.cuda.empty_cache()
        if step % 7 == 6:
            torch.manual_seed(step)

    return train(net, before=before)


@case()
def optimizers_step_inside_backward():
    net, losses = mlp(), []
    trainers = {id(one): torch.optim.Adam([one], 0.01) for one in net.parameters()}

    def hook(one):
        trainers[id(one)].step()
        trainers[id(one)].zero_grad()

    handles = [one.register_post_accumulate_grad_hook(hook) for one in net.parameters()]
    for _ in range(STEPS):
        value = error(net(batch()))
        value.backward()
        losses.append(value.detach())
    for handle in handles:
        handle.remove()
    return result(losses, net)


def three_stages(net, inputs):
    first = net.first(inputs)
    second = net.second(first)
    return net.third(second + first), first, second


def with_three_stages(look):
    net, seen = Model(three_stages, first=normed(), second=mlp(3), third=mlp(3)), []

    def loss(step):
        last, first, second = net(batch())
        if step >= 16:
            look(first, second, last, seen)
        return error(last) + (error(second) if step % 2 else 0)

    return train(net, loss=loss) + [one.grad if one.retains_grad else one for one in seen]


@case(replays=STEPS - 3)
def results_that_stem_from_each_other():
    return with_three_stages(lambda *_: None)


@case()
def late_hooks_on_two_results():
    def look(first, second, last, seen):
        first.register_hook(lambda gradient: seen.append(gradient.clone()) or gradient * 3)
        second.register_hook(torch.neg)

    return with_three_stages(look)


@case()
def late_retained_gradient_of_a_result():
    return with_three_stages(lambda first, second, last, seen: first.retain_grad() or seen.append(first))


@case()
def late_gradient_of_one_result_by_another():
    def look(first, second, last, seen):
        seen += torch.autograd.grad(last.sum(), [first, second], retain_graph=True)

    return with_three_stages(look)


@case()
def critic_gets_a_backward_of_its_own_late():
    net = Model(lambda net, x: (net.actor(x), net.critic(x)), actor=mlp(), critic=mlp())

    def loss(step):
        action, value = net(batch())
        if step < 16:
            return error(action)
        error(action).backward()
        return error(value)

    return train(net, loss=loss)


@case()
def epoch_read_through_a_proxy():
    owner = nn.Identity()
    net = Model(lambda net, x: net.body(x) / (1 + net.owners[0].epoch), body=mlp(), owners=[weakref.proxy(owner)])
    return train(net, before=lambda step: setattr(owner, "epoch", step // 10))


@check
def kept_losses_keep_no_batch():
    net = Model(lambda net, x: (*features_and_logits(net, x), net.spare(x)), body=mlp(), head=mlp(3), spare=mlp())
    kept, tensors = [], []

    def loss(step):
        inputs = batch()
        features, logits, _ = net(inputs)
        if step > 2:
            tensors.extend(map(weakref.ref, (inputs, features)))
        kept.append(error(logits))
        return kept[-1]

    outcome(lambda: train(net, loss=loss), {"cuda_graphs": True})
    alive = sum(tensor() is not None for tensor in tensors)
    return None if counts["passes"] > STEPS // 2 and alive <= 1 else f"{alive} tensors are left, {counts}"


@check
def graphs_make_room_for_a_training_call():
    def work(net, inputs):
        if len(inputs) > 8 and any(graphs.has_graphs() for graphs in model._all):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return net.body(inputs)

    def run():
        net = Model(work, body=mlp())
        return train(net, loss=lambda step: error(net(batch(64 if step == 20 else 8))))

    return fault(run)


if __name__ == "__main__":
    report(CHECKS)
