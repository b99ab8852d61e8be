"""A Lightning callback starts a program in every step, as one that asks nvidia-smi does.

Source: https://github.com/Lightning-AI/pytorch-lightning/issues/189
Needs: lightning
Finding: slow-line
Says: on_train_batch_end
Fix: subprocess.run(["sleep", "0.01"], check=True) => pass
Gain: required
"""

import subprocess

import lightning
import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table
from torch.utils.data import DataLoader


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = classifier()

    def training_step(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


class MemoryLog(lightning.Callback):
    def on_train_batch_end(self, *_):
        subprocess.run(["sleep", "0.01"], check=True)  # fault
        watch.tick()


watch = Stopwatch()
trainer = lightning.Trainer(max_epochs=1, callbacks=[MemoryLog()], logger=False, enable_checkpointing=False)
trainer.fit(Task(), DataLoader([table()] * 150, batch_size=None))
watch.report()
