"""__getitem__ parses each record anew in Python.

Source: https://github.com/WorldCereal/presto-worldcereal/pull/9
Finding: slow-line or input-bound
Fix: torch.tensor([float(cell) for cell in self.text.split(",")][::10]) => self.ready
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier
from torch.utils.data import DataLoader, Dataset


class Records(Dataset):
    text = ",".join(["0.25"] * 1280)
    ready = torch.full((128,), 0.25)

    def __len__(self):
        return 128 * 80

    def __getitem__(self, index):
        return torch.tensor([float(cell) for cell in self.text.split(",")][::10])  # fault


model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
y = torch.zeros(128, dtype=torch.long)
watch = Stopwatch()
for x in DataLoader(Records(), 128):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
