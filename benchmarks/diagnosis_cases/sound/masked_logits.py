"""Inference whose model sets the logits of forbidden choices to minus infinity."""

import math

import torch
from common import classifier, table
from torch import nn


class Chooser(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = classifier(1024)

    def forward(self, x, forbidden):
        return self.scores(x).masked_fill(forbidden, -math.inf)


model = Chooser().eval()
with torch.no_grad():
    for x in table(128 * 150)[0].split(128):
        choices = model(x, torch.arange(10) % 3 == 0).argmax(1)
