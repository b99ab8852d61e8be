"""Most of a step's arithmetic is in the loss, outside any module: every sample is compared with every other."""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
x, _ = table(768)
for _ in range(100):
    first, second = F.normalize(model(x)), F.normalize(model(x.roll(1, 1)))
    loss = F.cross_entropy(first @ second.T / 0.1, torch.arange(768))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
