"""L-BFGS calls its closure many times a step, and stops moving the weights once it has converged."""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Linear(128, 10)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, history_size=5, line_search_fn="strong_wolfe")
x, y = table(8192)


def closure():
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y) + 1e-2 * model.weight.square().sum()
    loss.backward()
    return loss


for _ in range(60):
    optimizer.step(closure)
