"""zero_grad() is never called, so the gradients of all steps add up.

Source: https://github.com/IBM/aihwkit/issues/446
Finding: stale-gradients
Says: zero_grad
Fix: loss.backward() => optimizer.zero_grad(); loss.backward()
"""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

model = nn.Linear(128, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
x, _ = table(256)
for _ in range(300):
    loss = F.mse_loss(model(x), x[:, :8])
    loss.backward()  # fault
    optimizer.step()  # fault
