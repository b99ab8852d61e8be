r"""A small model, whose GPU waits for Python. The fix replays the step as a CUDA graph, at the same batch size.

Needs: cuda
Finding: launch-bound
Says: \b16\b
Fix: capturable=False => capturable=True
Fix: step = train => from common import graphed; step = graphed(train)
Gain: optional
Afterwards: not judged
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

model = classifier().cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4, capturable=False)
x, y = (tensor.cuda() for tensor in table(16))


def train():
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


step = train
watch = Stopwatch(warm_up=30)
for _ in range(1500):
    step()
    watch.tick()
watch.report()
