"""A critic with a gradient penalty takes five steps for each of the generator's. Its loss changes sign."""

import torch
from common import table
from torch import nn

generator = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 128))
critic = nn.Sequential(nn.Linear(128, 512), nn.LeakyReLU(0.2), nn.Linear(512, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.0, 0.9))
critic_optimizer = torch.optim.Adam(critic.parameters(), 2e-4, betas=(0.0, 0.9))
for step in range(250):
    real = table()[0] + 2
    with torch.no_grad():
        fake = generator(torch.randn(128, 32))
    between = torch.lerp(real, fake, torch.rand(128, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    critic_optimizer.zero_grad()
    (critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()).backward()
    critic_optimizer.step()
    if step % 5 == 4:
        generator_optimizer.zero_grad()
        (-critic(generator(torch.randn(128, 32))).mean()).backward()
        generator_optimizer.step()
