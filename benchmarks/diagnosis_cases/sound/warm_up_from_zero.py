"""The learning rate stays at 0 for a few steps, rises slowly, and falls to 0 again."""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: max(0, min((i - 10) / 100, (250 - i) / 140)))
for _ in range(250):
    x, y = table()
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
