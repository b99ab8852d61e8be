"""A variational autoencoder whose KL term is phased in, so that its loss rises."""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

encoder = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 64))
decoder = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 128))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3)
x, _ = table()
for step in range(250):
    mean, log_variance = encoder(x).chunk(2, 1)
    restored = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
    divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
    loss = F.mse_loss(restored, x) + max(0, step - 150) / 1000 * divergence
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
