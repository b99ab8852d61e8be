"""Layers in a plain list are no parameters of the model, so the optimizer never gets them.

Source: https://github.com/pytorch/pytorch/issues/715
Finding: not-learning
Says: ModuleList
Fix: list(layers) => nn.ModuleList(layers)
"""

import torch
import torch.nn.functional as F
from common import table
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (nn.Linear(128, 128) for _ in range(3))
        self.hidden = list(layers)  # fault
        self.head = nn.Linear(128, 10)

    def forward(self, x):
        for layer in self.hidden:
            x = layer(x).relu()  # shows
        return self.head(x)


model = Net()
optimizer = torch.optim.Adam(model.parameters())  # shows
x, y = table()
for _ in range(400):
    loss = F.cross_entropy(model(x), y)  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
