"""torch.cuda.empty_cache() runs after every step, which waits for the GPU and then allocates everything again.

Source: https://github.com/huggingface/transformers/issues/31372
Needs: cuda
Finding: cache-flush or slow-line
Says: empty_cache
Never says: (raise|increase) the batch size
Fix: torch.cuda.empty_cache() => pass
Gain: required
"""

import torch
from common import Stopwatch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(2048, 2048), nn.GELU()) for _ in range(12))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
x = torch.randn(16384, 2048, device="cuda")
watch = Stopwatch(warm_up=10)
for _ in range(110):
    with torch.autocast("cuda", torch.bfloat16):
        loss = (model(x).float() - x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.empty_cache()  # fault
    watch.tick()
watch.report()
