"""A mixture of experts loops over them in its forward pass. Some get no sample, and so no gradient."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(128, 4)
        self.experts = nn.ModuleList(classifier() for _ in range(4))
        self.router.bias.data[3] = -10

    def forward(self, x):
        shares, choices = self.router(x).softmax(1).max(1)
        out = x.new_zeros(len(x), 10)
        for number, expert in enumerate(self.experts):
            if (chosen := choices == number).any():
                out[chosen] = shares[chosen, None] * expert(x[chosen])
        return out


model = Mixture()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(120):
    x, y = table(384)
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
