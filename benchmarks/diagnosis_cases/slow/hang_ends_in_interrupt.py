"""A sample hangs, until Ctrl-C ends the run. A timer stands in for the key.

Finding: stalled
Ends: in an error
"""

import signal
import time

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 40:
            signal.alarm(12)
            time.sleep(60)  # fault
        return table()


signal.signal(signal.SIGALRM, signal.default_int_handler)
model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for x, y in DataLoader(Rows(), batch_size=None):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
