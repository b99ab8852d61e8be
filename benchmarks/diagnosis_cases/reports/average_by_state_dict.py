"""A moving average of the weights goes through two state_dicts, tensor by tensor.

Source: https://github.com/ultralytics/ultralytics/pull/25315
Finding: slow-line
Fix: update_average(0.01) => torch._foreach_lerp_(kept, current, 0.01)
Gain: required
"""

import copy

import torch
import torch.nn.functional as F
from common import Stopwatch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32)) for _ in range(40)))
average = copy.deepcopy(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x = torch.randn(32, 32)
kept, current = ([weight.data for weight in net.parameters()] for net in (average, model))


def update_average(rate):
    weights = model.state_dict()  # fault
    for name, value in average.state_dict().items():  # fault
        if value.dtype.is_floating_point:  # fault
            value *= 1 - rate  # fault
            value += rate * weights[name].detach()  # fault


watch = Stopwatch()
for _ in range(300):
    loss = F.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    update_average(0.01)  # shows
    watch.tick()
watch.report()
