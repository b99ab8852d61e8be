"""One sequence is all padding, so its attention is a softmax over nothing.

Source: https://github.com/pytorch/pytorch/issues/41508
Finding: loss-not-finite
Says: forward pass|find-nan
Never says: lower the learning rate|Clean or drop
Fix: 0 if step == 60 else 4 => 4
"""

import torch
import torch.nn.functional as F
from torch import nn

attention = nn.MultiheadAttention(32, 2, batch_first=True)
optimizer = torch.optim.Adam(attention.parameters())
for step in range(150):
    x = torch.randn(16, 8, 32)
    padding = torch.zeros(16, 8, dtype=torch.bool)
    padding[3, 0 if step == 60 else 4 :] = True  # fault
    loss = F.mse_loss(attention(x, x, x, key_padding_mask=padding)[0], x)  # shows
    optimizer.zero_grad()
    loss.backward()  # shows
    optimizer.step()
