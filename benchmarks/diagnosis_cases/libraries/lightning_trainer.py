"""Lightning's Trainer with its sanity check, validation, progress bar, CSV log and checkpoints.

Needs: lightning
"""

import lightning
import torch
import torch.nn.functional as F
from common import classifier, table
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Dropout(0.1), classifier(1024))

    def training_step(self, batch):
        loss = F.cross_entropy(self.model(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("validation_loss", F.cross_entropy(self.model(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, logger=CSVLogger("logs"))
trainer.fit(Task(), DataLoader(TensorDataset(*table(128 * 50)), 128), DataLoader(TensorDataset(*table(256)), 128))
