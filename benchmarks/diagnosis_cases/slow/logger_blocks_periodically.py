"""A logging call blocks every 50 steps. A sleep stands in for its flush.

Source: https://github.com/wandb/wandb/issues/8666
Finding: slow-line
Fix: time.sleep(0.3) => pass
Gain: required
"""

import time

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table


def log(step, value):
    if step % 50 == 49:
        time.sleep(0.3)  # fault


model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
watch = Stopwatch()
for step in range(300):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    log(step, loss.item())
    watch.tick()
watch.report()
