"""Two workers wait on slow storage, for which a sleep stands in. More of them help, however few cores there are.

Finding: input-bound
Says: num_workers
Never says: would not help
Fix: num_workers=2 => num_workers=8
Gain: required
"""

import time

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 80 * 8

    def __getitem__(self, index):
        time.sleep(0.008)  # shows
        return table(48)


model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
watch = Stopwatch()
for x, y in DataLoader(Remote(), 8, num_workers=2, multiprocessing_context="fork"):  # fault
    loss = F.cross_entropy(model(x.flatten(0, 1)), y.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
