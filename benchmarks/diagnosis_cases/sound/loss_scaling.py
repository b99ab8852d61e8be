"""A GradScaler starts too high, so the first gradients overflow and their steps are skipped."""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**28)
for _ in range(250):
    x, y = table(256)
    loss = F.cross_entropy(model(x).half().float(), y)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
