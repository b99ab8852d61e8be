r"""train() is not called again after validation, so dropout and batch norm stay off.

Source: https://github.com/wkentaro/pytorch-fcn/issues/57
Finding: wrong-mode
Says: train\(\)
Fix: scores.append(score) => scores.append(score); model.train()
"""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(128, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Dropout(), nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
scores = []
for step in range(200):
    loss = F.cross_entropy(model(x), y)  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 49:
        model.eval()  # fault
        with torch.no_grad():
            score = F.cross_entropy(model(x), y).item()
        scores.append(score)
