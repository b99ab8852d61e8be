"""A curriculum makes the sequences longer, so later steps do more work. Activations are checkpointed."""

import torch
import torch.nn.functional as F
from common import sentences
from torch import nn
from torch.utils.checkpoint import checkpoint

embed, head = nn.Embedding(100, 64), nn.Linear(64, 100)
layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
optimizer = torch.optim.AdamW([*embed.parameters(), *layer.parameters(), *head.parameters()], 1e-3)
for step in range(120):
    tokens = sentences(8, 16 + step // 2)
    out = head(checkpoint(layer, embed(tokens), use_reentrant=False))
    loss = F.cross_entropy(out.flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
