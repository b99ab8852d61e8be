r"""cudnn.benchmark is on while the size of the images changes, so cuDNN searches for algorithms in most steps.

Source: https://github.com/pytorch/pytorch/issues/2759
Needs: cuda
Finding: cudnn-search or shape-churn
Says: cudnn\.benchmark
Never says: (raise|increase) the batch size
Fix: benchmark = True => benchmark = False
Gain: required
Afterwards: not judged
"""

import random

import torch
import torch.nn.functional as F
from common import Stopwatch
from torch import nn

torch.backends.cudnn.benchmark = True  # fault
layers = [nn.Conv2d(3, 96, 3, 2, 1), nn.ReLU(), nn.Conv2d(96, 96, 3, 1, 1), nn.ReLU(), nn.Conv2d(96, 192, 3, 2, 1)]
model = nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
labels = torch.randint(10, (16,), device="cuda")
sizes = [(160 + 8 * i, 160 + 8 * j) for i in range(6) for j in range(6)]
random.seed(0)
watch = Stopwatch(warm_up=2)
for _ in range(12):
    images = torch.randn(16, 3, *random.choice(sizes), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.cross_entropy(model(images), labels)  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
