"""A loss loops over the samples and indexes with boolean masks. Each mask waits for the GPU, with no item() in sight.

Source: https://github.com/jixunbo/LightMBN/pull/33
Needs: cuda
Finding: slow-line or sync-bound or launch-bound
Says: loop|mask
Never says: (raise|increase) the batch size
Fix: return self.by_row( => return self.at_once(
Gain: required
Afterwards: not judged
"""

import torch
import torch.nn.functional as F
from common import Stopwatch
from torch import nn


class PairLoss(nn.Module):
    def forward(self, features, labels):
        features = F.normalize(features.float())
        return self.by_row(features @ features.T, labels[:, None] == labels[None])

    def by_row(self, similarity, same):
        total = 0
        for i in range(len(similarity)):  # fault
            near, far = similarity[i][same[i]], similarity[i][~same[i]]  # fault
            total = total + (-near).exp().sum().log1p() + far.exp().sum().log1p()  # fault
        return total / len(similarity)

    def at_once(self, similarity, same):
        return (((-similarity).exp() * same).sum(1).log1p() + (similarity.exp() * ~same).sum(1).log1p()).mean()


model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(4)), nn.Linear(4096, 64)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
criterion = PairLoss()
x, labels = torch.randn(128, 64, 4096, device="cuda"), torch.arange(128, device="cuda") // 4
watch = Stopwatch()
for _ in range(35):
    with torch.autocast("cuda", torch.bfloat16):
        features = model(x).mean(1)
    loss = criterion(features, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
