"""Three tasks take turns, so two heads have no gradient in any step. Their losses differ a thousandfold."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch import nn

trunk = classifier()[:4]
heads = nn.ModuleList(nn.Linear(512, 1) for _ in range(3))
optimizer = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], 1e-3)
for step in range(240):
    task = step % 3
    x, _ = table()
    loss = F.mse_loss(heads[task](trunk(x))[:, 0], x[:, task] * 6**task)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
