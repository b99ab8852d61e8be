"""A second model is kept up to date with load_state_dict() in every step.

Source: https://github.com/lucidrains/DALLE2-pytorch/pull/139
Finding: slow-line
Fix: average.load_state_dict(model.state_dict()) => pass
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
watch = Stopwatch()
for _ in range(300):
    loss = F.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.load_state_dict(model.state_dict())  # fault
    watch.tick()
watch.report()
