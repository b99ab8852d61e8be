"""Attention is written by hand, so a busy GPU mostly moves its matrix of scores about.

Needs: cuda
Finding: slow-kernels
Says: scaled_dot_product_attention
Fix: (q @ k.mT / 8).softmax(-1) @ v => F.scaled_dot_product_attention(q, k, v)
Gain: optional
"""

import torch
import torch.nn.functional as F
from common import Stopwatch
from torch import nn


class Attention(nn.Linear):
    def forward(self, x):
        q, k, v = super().forward(x).unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
        mixed = (q @ k.mT / 8).softmax(-1) @ v  # fault
        return x + mixed.transpose(1, 2).flatten(2)


model = nn.Sequential(*(Attention(768, 3 * 768) for _ in range(4))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
x = torch.randn(16, 1536, 768, device="cuda")
watch = Stopwatch()
for _ in range(35):
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.mse_loss(model(x), x.roll(1, 2))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
