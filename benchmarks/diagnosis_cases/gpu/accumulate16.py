"""A busy GPU with 16 batches to a step, after a first evaluation.

Needs: cuda
"""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.GELU()) for _ in range(8))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
x = torch.randn(8192, 4096, device="cuda")
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
    for _ in range(20):
        model(x).mean().item()
for _ in range(25):
    for _ in range(16):
        with torch.autocast("cuda", torch.bfloat16):
            loss = (model(x) - x).square().mean() / 16
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
