"""Metrics are updated in each step and reset after each epoch, and TensorBoard gets the loss.

Needs: torchmetrics, tensorboard
"""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.utils.tensorboard import SummaryWriter
from torchmetrics import Accuracy, F1Score, MetricCollection

model = classifier(1024)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
metrics = MetricCollection([Accuracy("multiclass", num_classes=10), F1Score("multiclass", num_classes=10)])
with SummaryWriter("logs") as writer:
    for step in range(100):
        x, y = table(256)
        logits = model(x)
        loss = F.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        metrics.update(logits.detach(), y)
        writer.add_scalar("loss", loss.item(), step)
        if step % 25 == 24:
            print(metrics.compute())
            metrics.reset()
