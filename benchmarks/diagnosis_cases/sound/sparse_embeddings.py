"""A large embedding with sparse gradients, of which a step touches few rows, has an optimizer of its own."""

import torch
import torch.nn.functional as F
from common import classifier
from torch import nn

embedding, head = nn.EmbeddingBag(50_000, 128, sparse=True), classifier()
optimizers = [torch.optim.SparseAdam(embedding.parameters()), torch.optim.Adam(head.parameters())]
ids = torch.randint(50_000, (1024, 4))
for step in range(200):
    rows = ids[step % 8 :: 8]
    F.cross_entropy(head(embedding(rows)), rows[:, 0] % 10).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
