"""Each step moves the weights uphill by hand, takes a second gradient there, and moves them back."""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
weights = list(model.parameters())
optimizer = torch.optim.SGD(weights, 0.05)
for _ in range(120):
    x, y = table(256)
    F.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        norm = torch.stack([weight.grad.norm() for weight in weights]).norm()
        shifts = [0.05 * weight.grad / norm for weight in weights]
        for weight, shift in zip(weights, shifts, strict=True):
            weight += shift
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        for weight, shift in zip(weights, shifts, strict=True):
            weight -= shift
    optimizer.step()
    optimizer.zero_grad()
