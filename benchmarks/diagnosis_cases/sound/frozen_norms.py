"""Fine-tuning with the batch norms kept in eval mode."""

import torch
import torch.nn.functional as F
from common import pictures
from torch import nn

blocks = [nn.Sequential(nn.Conv2d(inputs, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()) for inputs in (3, 32, 32)]
model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, 3))
for block in blocks:
    block[1].eval()
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
x, y = pictures(32)
for _ in range(150):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
