"""A student learns from a larger teacher, which has dropout and stays in eval mode."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch import nn

teacher = nn.Sequential(classifier(1024), nn.Dropout()).eval()
student = classifier(256)
optimizer = torch.optim.Adam(student.parameters(), 1e-3)
for _ in range(200):
    x, _ = table()
    with torch.no_grad():
        wanted = (10 * teacher(x)).softmax(1)
    loss = F.kl_div(student(x).log_softmax(1), wanted, reduction="batchmean")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
