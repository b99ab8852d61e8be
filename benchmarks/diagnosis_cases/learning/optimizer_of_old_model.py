"""The model is built again after the optimizer, which then updates nothing.

Source: https://github.com/spro/practical-pytorch/issues/9
Finding: not-learning
Says: optimizer
Says: other parameters than the model
Fix: model = classifier(256) => pass
"""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)  # fault
model = classifier(256)  # fault
x, y = table()
for _ in range(300):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # shows
