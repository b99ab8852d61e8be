"""Batches go through a model in inference mode."""

import torch
from common import classifier, table
from torch import nn

model = nn.Sequential(classifier(1024), nn.Dropout()).eval()
answers = []
with torch.inference_mode():
    for x in table(128 * 200)[0].split(128):
        answers += model(x).argmax(1).tolist()
