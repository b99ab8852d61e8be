"""PyTorch has two threads, and the process has one core.

Source: https://github.com/allenai/allentune/issues/6
Needs: linux
Finding: thread-contention
Says: set_num_threads|OMP_NUM_THREADS
Fix: set_num_threads(2) => set_num_threads(1)
Gain: optional
"""

import os

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # shows
torch.set_num_threads(2)  # fault
model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
watch = Stopwatch()
for _ in range(25):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
