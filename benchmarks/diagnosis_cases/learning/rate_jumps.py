"""A broken schedule raises the learning rate 30,000-fold, and the loss explodes.

Finding: loss-diverging
Says: learning rate
Fix: 300.0 => 0.001
"""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(400):
    x, _ = table(64)
    loss = F.l1_loss(model(x), x[:, :1])
    if step == 200:
        optimizer.param_groups[0]["lr"] = 300.0  # fault
    optimizer.zero_grad()
    loss.backward()  # shows
    optimizer.step()  # shows
    if loss > 1e12:
        break
