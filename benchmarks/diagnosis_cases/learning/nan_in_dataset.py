r"""One cached sample holds a NaN, which comes in the batch of step 150, counted from 0.

Source: https://github.com/huggingface/diffusers/issues/7563
Finding: loss-not-finite
Says: \b15[01]\b
Says: (batch|input)[^.]* (holds|held|has|had|contain)
Never says: lower the learning rate
Fix: float("nan") => 0
"""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.utils.data import DataLoader, TensorDataset

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
features, labels = table(6400)
features[4805, 3] = float("nan")  # fault
for x, y in DataLoader(TensorDataset(features, labels), 32):  # shows
    loss = F.cross_entropy(model(x), y)  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
