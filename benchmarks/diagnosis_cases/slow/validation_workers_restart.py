"""Each short validation starts its DataLoader's worker again. A sleep stands in for opening files.

Source: https://github.com/Lightning-AI/pytorch-lightning/issues/434
Finding: worker-restart
Says: persistent_workers
Fix: num_workers=1 => num_workers=1, persistent_workers=True
Gain: required
"""

import time

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table
from torch.utils.data import DataLoader


def open_files(worker):
    time.sleep(0.2)


model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
held_out = DataLoader(x, 64, num_workers=1, worker_init_fn=open_files, multiprocessing_context="fork")  # fault
watch = Stopwatch()
for step in range(240):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        model.eval()
        with torch.no_grad():
            for rows in held_out:  # shows
                model(rows)
        model.train()
    watch.tick()
watch.report()
