"""A scheduler that is meant for epochs is stepped for each batch, so the rate is soon nothing.

Source: https://github.com/ivadomed/ivadomed/pull/55
Finding: not-learning
Says: scheduler
Fix: if batch >= 0 => if batch == 39
"""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.Adam(model.parameters())  # shows
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=5, gamma=0.1)  # shows
features, labels = table(40 * 64)
for _ in range(10):
    for batch, (x, y) in enumerate(zip(features.split(64), labels.split(64), strict=True)):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if batch >= 0:
            scheduler.step()  # fault
