"""A DataLoader takes a table that is in memory one row at a time.

Source: https://github.com/pytorch/pytorch/issues/4959
Finding: input-bound
Says: index whole batches
Fix: DataLoader(TensorDataset(features, labels), 1024) => zip(features.split(1024), labels.split(1024))
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table
from torch.utils.data import DataLoader, TensorDataset

model = classifier(64)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
features, labels = table(1024 * 250)
watch = Stopwatch()
for x, y in DataLoader(TensorDataset(features, labels), 1024):  # fault
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
