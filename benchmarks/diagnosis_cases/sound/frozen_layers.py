"""The optimizer holds every parameter, but all except the head are frozen for the first half."""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
model[:4].requires_grad_(False)
for step in range(300):
    if step == 150:
        model.requires_grad_(True)
    x, y = table()
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
