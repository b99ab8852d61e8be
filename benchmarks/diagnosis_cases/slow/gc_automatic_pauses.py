r"""A large heap and many short-lived lists set off full garbage collections.

Source: https://github.com/AnswerDotAI/ModernBERT/pull/71
Finding: gc-pauses
Says: gc\.freeze|gc\.disable
Fix: gc.enable() => gc.disable()
Gain: required
"""

import collections
import gc

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
index = [[i] for i in range(600_000)]  # fault
recent = collections.deque(maxlen=4)
gc.enable()
watch = Stopwatch()
for _ in range(150):
    recent.append([[i] for i in range(12_000)])  # shows
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
