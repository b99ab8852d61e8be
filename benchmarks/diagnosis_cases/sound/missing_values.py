"""The inputs hold NaN for missing values, which the model fills in."""

import math

import torch
import torch.nn.functional as F
from common import classifier, table
from torch import nn


class Imputing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = classifier()

    def forward(self, x):
        return self.layers(x.nan_to_num())


model = Imputing()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
x[::3, 20::7] = math.nan
for _ in range(200):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
