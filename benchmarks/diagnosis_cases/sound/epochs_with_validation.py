"""The usual loop: a DataLoader, validation after each epoch, a schedule, and a checkpoint at the end."""

import torch
import torch.nn.functional as F
from common import classifier, table
from torch.utils.data import DataLoader, TensorDataset

model = classifier(1024)
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
training = DataLoader(TensorDataset(*table(128 * 20)), 128, shuffle=True)
validation = DataLoader(TensorDataset(*table(256)), 128)
for _ in range(5):
    model.train()
    for x, y in training:
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()
    model.eval()
    with torch.no_grad():
        print(sum((model(x).argmax(1) == y).sum().item() for x, y in validation))
torch.save(model.state_dict(), "model.pt")
