"""A prioritised replay memory updates its tree of sums one sample at a time.

Source: https://github.com/hill-a/stable-baselines/issues/604
Finding: slow-line
Fix: memory.update(chosen, errors.detach().numpy()) => pass
Gain: required
"""

import numpy as np
import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table


class Priorities:
    def __init__(self, size):
        self.size, self.sums = size, np.zeros(2 * size)

    def update(self, indices, errors):
        for index, error in zip(indices, errors, strict=True):  # fault
            node = index + self.size
            self.sums[node] = error
            while node > 1:  # fault
                node //= 2  # fault
                self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1]  # fault


model = classifier(64)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
states, actions = table(4096)
memory = Priorities(1 << 20)
watch = Stopwatch()
for _ in range(400):
    chosen = np.random.randint(4096, size=512)
    errors = F.cross_entropy(model(states[chosen]), actions[chosen], reduction="none")
    loss = errors.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    memory.update(chosen, errors.detach().numpy())  # shows
    watch.tick()
watch.report()
