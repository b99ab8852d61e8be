"""A batch is put together by adding one piece after another to a tensor.

Source: https://github.com/ulissigroup/amptorch/issues/12
Finding: slow-line or input-bound
Fix: joined(pieces) => torch.cat(pieces)
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table


def joined(parts):
    whole = torch.empty(0, 128)
    for part in parts:  # fault
        whole = torch.cat([whole, part])  # fault
    return whole


model = classifier(64)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
features, y = table(1024)
pieces = features.split(2)
watch = Stopwatch()
for _ in range(300):
    loss = F.cross_entropy(model(joined(pieces)), y)  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
