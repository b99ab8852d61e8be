"""gc.collect() runs after every step.

Source: https://github.com/huggingface/peft/pull/2894
Finding: gc-pauses
Fix: gc.collect() => pass
Gain: required
"""

import gc

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table(512)
watch = Stopwatch()
for _ in range(25):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    gc.collect()  # fault
    watch.tick()
watch.report()
