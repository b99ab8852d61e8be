"""Anomaly detection was left on.

Source: https://github.com/yenchenlin/nerf-pytorch/issues/42
Finding: debug-mode
Says: anomaly
Fix: set_detect_anomaly(True) => set_detect_anomaly(False)
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch
from torch import nn

torch.autograd.set_detect_anomaly(True)  # fault
model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()) for _ in range(12)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x = torch.randn(128, 64)
watch = Stopwatch()
for _ in range(100):
    loss = F.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
