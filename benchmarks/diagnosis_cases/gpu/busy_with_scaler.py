"""A busy GPU in float16 with a GradScaler, clipping, and a loss that is read now and then.

Needs: cuda
"""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.GELU()) for _ in range(8))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
scaler = torch.amp.GradScaler("cuda")
x = torch.randn(16384, 4096, device="cuda")
for step in range(100):
    with torch.autocast("cuda", torch.float16):
        loss = (model(x).float() - x).square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    if step % 20 == 0:
        print(loss.item())
