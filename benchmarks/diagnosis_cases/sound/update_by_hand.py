"""No module and no optimizer: tensors are updated and cleared by hand."""

import torch
import torch.nn.functional as F
from common import table

weights = [(torch.randn(shape) / 20).requires_grad_() for shape in ((128, 1024), (1024, 10))]
x, y = table(256)
for _ in range(250):
    loss = F.cross_entropy((x @ weights[0]).relu() @ weights[1], y)
    loss.backward()
    with torch.no_grad():
        for weight in weights:
            weight -= 0.1 * weight.grad
            weight.grad.zero_()
