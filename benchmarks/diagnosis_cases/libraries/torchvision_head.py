"""A new head is trained on a frozen ResNet in eval mode, with torchvision's transforms.

Needs: torchvision
"""

import torch
import torch.nn.functional as F
import torchvision
from common import pictures
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

model = torchvision.models.resnet18().requires_grad_(False).eval()
model.fc = nn.Linear(512, 3)
optimizer = torch.optim.SGD(model.fc.parameters(), 1e-3, momentum=0.9)
augment = v2.Compose([v2.RandomCrop(32, padding=2), v2.RandomHorizontalFlip()])
for x, y in DataLoader(TensorDataset(*pictures(8 * 60)), 8):
    loss = F.cross_entropy(model(augment(x)), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
