"""A hinge loss reaches 0, after which every gradient is 0 and the weights stay as they are."""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.5)
x, y = table(64)
for _ in range(500):
    loss = F.multi_margin_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
