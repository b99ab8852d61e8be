"""The runs of test_command_buffers.py. Each is in a fork, so that one import of PyTorch serves all of them.

It has no optimizer, whose import of torch._dynamo would double the cost.
"""

import ctypes
import json
import os
import sys
import time

import torch
import torch.nn.functional as F
from forked import in_a_fork
from torch import nn

import torchpulse


def train(model, inputs, steps, pause_s):
    losses = []
    for _ in range(steps):
        model.zero_grad()
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
        for weight in model.parameters():
            weight.data.sub_(weight.grad, alpha=0.1)
        losses.append(loss.item())
        time.sleep(pause_s)
    return losses


def half_busy(steps):
    return train(nn.Linear(128, 128).to("mps"), torch.randn(256, 128, device="mps"), steps, 0.02)


class Attention(nn.Module):
    def __init__(self, is_by_hand):
        super().__init__()
        self.is_by_hand, self.mix = is_by_hand, nn.Linear(8, 24)

    def forward(self, x):
        q, k, v = self.mix(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        if self.is_by_hand:
            scores = q @ k.transpose(-1, -2) / 2  # attention
            weights = scores.softmax(-1)  # attention
            y = weights @ v  # attention
        else:
            y = F.scaled_dot_product_attention(q, k, v)
        return y.transpose(1, 2).flatten(2)


def attention(steps, is_by_hand=True):
    model = nn.Sequential(Attention(is_by_hand), Attention(is_by_hand)).to("mps")
    return train(model, torch.randn(2, 384, 8, device="mps"), steps, 0)


def built_in_attention(steps):
    return attention(steps, is_by_hand=False)


def facts_of(work, steps):
    torch.manual_seed(0)
    losses = globals()[work](steps)
    metal = ctypes.CDLL(os.environ["TORCHPULSE_APPLE_ROOT"] + "/System/Library/Frameworks/Metal.framework/Metal")
    return {"losses": losses, "is_hooked": bool(metal.stand_in_is_hooked()), "pid": os.getpid()}


def run(name, work, steps, fault):
    os.environ["STAND_IN_METAL"] = fault
    if name == "plain":
        return facts_of(work, steps)
    with torchpulse.record(name):
        return facts_of(work, steps)


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        print(json.dumps(facts_of("half_busy", int(sys.argv[1]))))
    else:
        print(json.dumps({name: in_a_fork(run, name, *case) for name, case in json.loads(sys.argv[1]).items()}))
