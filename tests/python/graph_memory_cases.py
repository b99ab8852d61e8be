"""`cuda_graphs` keeps no memory that the script would have freed."""

import copy
import gc
import weakref

import torch
from graph_harness import DEVICE, outcome, report
from graph_parts import CHECKS, batch, check, error, mlp, sgd, train, two_heads
from torch import nn

from torchpulse._recipe.graphs import model


def held_bytes(keep):
    sizes = []
    for settings in ({}, {"cuda_graphs": True}):
        kept = []

        def run(kept=kept):
            net = nn.Sequential(nn.Linear(6, 256), nn.Linear(256, 256), nn.Linear(256, 3)).to(DEVICE)
            return train(net, before=lambda step: step and kept.extend(keep(net)))

        outcome(run, settings)
        sizes.append(sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in kept}.values()))
    return None if sizes[1] <= 2 * sizes[0] else f"{sizes[1]} bytes are held in place of {sizes[0]}"


@check
def history_of_one_small_gradient():
    return held_bytes(lambda net: [net[2].bias.grad.detach()])


@check
def deep_copies_of_gradients():
    return held_bytes(lambda net: [copy.deepcopy(one.grad) for one in net.parameters()])


@check
def summed_losses_keep_no_graph_after_release():
    net, total = mlp(), [0]

    def loss(step):
        value = error(net(batch()))
        total[0] = total[0] + value
        return value

    outcome(lambda: train(net, loss=loss), {"cuda_graphs": True})
    lanes = [weakref.ref(one._lane) for kind in net._compiled_call_impl._graphs._kinds.values() for one in kind.passes]
    model.release_all()
    gc.collect()
    return None if lanes and not any(lane() for lane in lanes) else "the graphs outlive release_all()"


def is_freed(run):
    for settings in ({"fused_optimizer": True}, {"fused_optimizer": True, "cuda_graphs": True}):
        references = []
        outcome(lambda references=references: run(references), settings)
        gc.collect(), gc.collect()
        if references[0]() is not None:
            return f"the weights are never freed with {settings}"


@check
def model_that_keeps_its_last_result_is_freed():
    def run(references):
        net = two_heads()
        references.append(weakref.ref(net))

        def loss(step):
            net.latest = net(batch())
            return error(net.latest[0])

        return train(net, loss=loss)

    return is_freed(run)


@check
def optimizer_that_knows_its_schedule_is_freed():
    def run(references):
        net = mlp()
        references.append(weakref.ref(net[0].weight))
        trainer = sgd(net)
        trainer.schedule = torch.optim.lr_scheduler.StepLR(trainer, 10)
        return train(net, trainer=trainer)

    return is_freed(run)


if __name__ == "__main__":
    report(CHECKS)
