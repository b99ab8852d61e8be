"""A network solves u'' = -u. Its loss differentiates it twice, and jumps about as it nears 0."""

import torch
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(1, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
t = table(256)[0][:, :1].sigmoid().requires_grad_()
ends = torch.tensor([[0.0], [1.0]])
for _ in range(350):
    u = model(t)
    (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), t, create_graph=True)
    loss = (bend + u).square().mean() + (model(ends) - ends.sin()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
