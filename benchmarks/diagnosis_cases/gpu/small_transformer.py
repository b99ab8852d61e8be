r"""A small transformer, whose GPU waits for Python. The fix replays the step as a CUDA graph, at the same batch size.

Needs: cuda
Finding: launch-bound
Says: \b20\b
Fix: capturable=False => capturable=True
Fix: step = train => from common import graphed; step = graphed(train)
Gain: optional
Afterwards: not judged
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, sentences
from torch import nn

layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(192, 4, 768, batch_first=True), 6)
model = nn.Sequential(nn.Embedding(100, 192), layers, nn.Linear(192, 100)).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4, capturable=False)
tokens = sentences(20, 35).cuda()


def train():
    loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


step = train
watch = Stopwatch(warm_up=10)
for _ in range(150):
    step()
    watch.tick()
watch.report()
