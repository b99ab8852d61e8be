"""A GAN in Lightning, which freezes each network while the other takes its step.

Needs: lightning
"""

import lightning
import torch
import torch.nn.functional as F
from common import table
from torch import nn
from torch.utils.data import DataLoader


class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 128))
        self.critic = nn.Sequential(nn.Linear(128, 1024), nn.LeakyReLU(0.2), nn.Linear(1024, 1))

    def training_step(self, real):
        for optimizer, loss_of in zip(self.optimizers(), (self.generator_loss, self.critic_loss), strict=True):
            self.toggle_optimizer(optimizer)
            self.manual_backward(loss_of(real, self.generator(torch.randn(len(real), 32))))
            optimizer.step()
            optimizer.zero_grad()
            self.untoggle_optimizer(optimizer)

    def generator_loss(self, real, fake):
        return F.softplus(-self.critic(fake)).mean()

    def critic_loss(self, real, fake):
        return F.softplus(self.critic(fake)).mean() + F.softplus(-self.critic(real)).mean()

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters(), 2e-4) for part in (self.generator, self.critic)]


trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
trainer.fit(Gan(), DataLoader(table(256 * 80)[0] + 1, 256))
