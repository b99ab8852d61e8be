"""A metric copies all earlier predictions to add each batch.

Source: https://github.com/pytorch/ignite/pull/967
Finding: slow-line or slowing-down
Fix: self.seen = torch.cat([self.seen, scores]) => self.parts.append(scores)
Gain: required
Afterwards: not judged
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table


class EpochMetric:
    def __init__(self):
        self.seen, self.parts = torch.empty(0, 10), []

    def update(self, scores):
        self.seen = torch.cat([self.seen, scores])  # fault


model = classifier(32)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table(512)
metric = EpochMetric()
watch = Stopwatch()
for _ in range(700):
    scores = model(x)
    loss = F.cross_entropy(scores, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    metric.update(scores.detach())  # shows
    watch.tick()
watch.report()
