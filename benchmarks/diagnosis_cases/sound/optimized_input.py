"""An image is optimized through a model in eval mode, whose weights are meant to stay as they are."""

import torch
import torch.nn.functional as F
from common import pictures
from torch import nn

layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Dropout(), nn.Conv2d(32, 32, 3)]
model = nn.Sequential(*layers).eval()
with torch.no_grad():
    wanted = model(pictures(1, 64)[0])
image = torch.zeros(1, 3, 64, 64, requires_grad=True)
optimizer = torch.optim.Adam([image], 0.05)
for _ in range(200):
    loss = F.mse_loss(model(image), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
