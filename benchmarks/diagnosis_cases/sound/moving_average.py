"""A moving average of the weights is updated after each step, and evaluated now and then."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99)).eval()
for step in range(200):
    x, y = table(256)
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.update_parameters(model)
    if step % 50 == 49:
        with torch.no_grad():
            print(F.cross_entropy(average(x), y).item())
