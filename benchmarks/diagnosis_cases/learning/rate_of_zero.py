"""The learning rate is 0.

Finding: not-learning
Says: learning rate
Fix: lr=0.0 => lr=0.01
"""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)  # fault
for _ in range(400):
    x, _ = table(64)
    loss = F.l1_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # shows
