"""A replay memory is a deque, whose middle is slow to reach.

Source: https://github.com/ageron/handson-ml/pull/203
Finding: slow-line or input-bound
Fix: deque(range(1_000_000)) => list(range(1_000_000))
Gain: required
"""

import random
from collections import deque

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

model = classifier(128)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
states, actions = table(1000)
memory = deque(range(1_000_000))  # fault
watch = Stopwatch()
for _ in range(600):
    chosen = [memory[random.randrange(len(memory))] % 1000 for _ in range(128)]  # shows
    loss = F.cross_entropy(model(states[chosen]), actions[chosen])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
