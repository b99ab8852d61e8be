"""The script takes scheduler.step() for optimizer.step().

Source: https://github.com/pytorch/pytorch/issues/3814
Finding: not-learning
Says: optimizer.step
Fix: scheduler.step() => optimizer.step()
"""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
x, y = table()
for _ in range(300):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()  # shows
    scheduler.step()  # fault
