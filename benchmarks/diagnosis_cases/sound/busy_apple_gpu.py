"""A busy GPU on MPS, whose loss is read now and then, and whose cache is emptied after each epoch.

Needs: mps
"""

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier().to("mps")
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
x, y = (tensor.to("mps") for tensor in table(512))
for _ in range(2):
    for step in range(25):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(loss.item())
    torch.mps.empty_cache()
