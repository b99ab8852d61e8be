r"""ResNet-18 on small images, whose GPU waits for Python. The fix replays the step as a CUDA graph.

Needs: cuda, torchvision
Finding: launch-bound
Says: \b64\b
Fix: capturable=False => capturable=True
Fix: step = train => from common import graphed; step = graphed(train)
Gain: optional
Afterwards: not judged
"""

import torch
import torch.nn.functional as F
import torchvision
from common import Stopwatch, pictures

model = torchvision.models.resnet18(num_classes=3).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4, capturable=False)
x, y = (tensor.cuda() for tensor in pictures(64))


def train():
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


step = train
watch = Stopwatch(warm_up=10)
for _ in range(200):
    step()
    watch.tick()
watch.report()
