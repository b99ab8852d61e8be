"""TensorBoard gets a histogram of every weight in every step.

Source: https://github.com/deepmodeling/deepmd-kit/pull/996
Needs: tensorboard
Finding: slow-line
Says: add_histogram
Fix: writer.add_histogram(name, weight, step) => pass
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table
from torch.utils.tensorboard import SummaryWriter

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
writer = SummaryWriter("logs")
watch = Stopwatch()
for step in range(150):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for name, weight in model.named_parameters():
        writer.add_histogram(name, weight, step)  # fault
    watch.tick()
watch.report()
