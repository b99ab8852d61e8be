"""A distance takes sqrt(0) in step 100, counted from 0. That step's gradient is NaN, and the next step's loss.

Source: https://github.com/lilanxiao/Rotated_IoU/issues/20
Finding: loss-not-finite
Says: gradient
Says: sqrt|square root
Fix: .sum(1).sqrt() => .sum(1).add(1e-12).sqrt()
"""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
for step in range(150):
    out = model(x)
    other = out.roll(1, 0) if step != 100 else out.detach()
    distance = (out - other).square().sum(1).sqrt()  # fault
    loss = F.cross_entropy(out, y) + 0.01 * distance.mean()
    optimizer.zero_grad()
    loss.backward()  # shows
    optimizer.step()
