"""Eight batches make a step. The gradients are clipped, and then zeroed in place through the model."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch import nn

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for batch in range(400):
    x, y = table(64)
    (F.cross_entropy(model(x), y) / 8).backward()
    if batch % 8 == 7:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        model.zero_grad(set_to_none=False)
