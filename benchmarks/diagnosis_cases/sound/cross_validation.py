"""Three folds, each with a new model and optimizer, so the loss jumps back up twice."""

import torch
import torch.nn.functional as F
from common import classifier, table

features, labels = table(768)
for fold in range(3):
    held_out = torch.arange(768) % 3 == fold
    batches = list(zip(features[~held_out].split(128), labels[~held_out].split(128), strict=True))
    model = classifier()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for x, y in batches * 20:
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(F.cross_entropy(model(features[held_out]), labels[held_out]).item())
