"""A sample hangs in a worker, until the DataLoader's timeout ends the run.

Finding: stalled
Says: DataLoader
Ends: in an error
"""

import time

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):  # shows
        time.sleep(14 * (index == 40))  # fault
        return table()


model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for x, y in DataLoader(Rows(), batch_size=None, num_workers=1, timeout=12, multiprocessing_context="fork"):  # shows
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
