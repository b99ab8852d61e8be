"""Accelerate accumulates four batches, and the script calls step() and zero_grad() after each.

Needs: accelerate
"""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from common import classifier, table
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
model = classifier(1024)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(TensorDataset(*table(64 * 200)), 64))
for x, y in loader:
    with accelerator.accumulate(model):
        accelerator.backward(F.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
