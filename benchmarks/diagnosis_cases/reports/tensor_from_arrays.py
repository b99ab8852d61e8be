"""A tensor is made from a list of NumPy arrays, one element at a time.

Source: https://github.com/pfnet/pfrl/issues/189
Finding: slow-line or input-bound
Fix: torch.tensor(states) => torch.tensor(np.array(states))
Gain: required
"""

import random

import numpy as np
import torch
import torch.nn.functional as F
from common import Stopwatch, classifier

model = classifier(128)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
memory = [np.random.randn(128).astype("float32") for _ in range(2000)]
watch = Stopwatch()
for _ in range(400):
    states = random.sample(memory, 256)
    x = torch.tensor(states)  # fault
    loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
