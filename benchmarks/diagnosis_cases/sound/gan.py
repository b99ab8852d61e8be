"""A GAN. The generator's pass leaves gradients in the discriminator, and neither loss falls."""

import torch
import torch.nn.functional as F
from common import table
from torch import nn

generator = nn.Sequential(nn.Linear(32, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 128))
discriminator = nn.Sequential(nn.Linear(128, 512), nn.LeakyReLU(0.2), nn.Dropout(0.3), nn.Linear(512, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
for _ in range(200):
    real = table()[0] * 0.5 + 1
    fake = generator(torch.randn(128, 32))
    discriminator_optimizer.zero_grad()
    F.softplus(-discriminator(real)).mean().backward()
    F.softplus(discriminator(fake.detach())).mean().backward()
    discriminator_optimizer.step()
    generator_optimizer.zero_grad()
    F.softplus(-discriminator(fake)).mean().backward()
    generator_optimizer.step()
