"""An LSTM carries its state from batch to batch, with clipped gradients."""

import torch
import torch.nn.functional as F
from common import sentences
from torch import nn

embed, lstm, head = nn.Embedding(100, 64), nn.LSTM(64, 128, batch_first=True), nn.Linear(128, 100)
parameters = [*embed.parameters(), *lstm.parameters(), *head.parameters()]
optimizer = torch.optim.Adam(parameters, 3e-3)
text, state = sentences(16, 24 * 120 + 1), None
for start in range(0, 24 * 120, 24):
    out, state = lstm(embed(text[:, start : start + 24]), state)
    state = tuple(part.detach() for part in state)
    loss = F.cross_entropy(head(out).flatten(0, 1), text[:, start + 1 : start + 25].flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(parameters, 0.25)
    optimizer.step()
