"""One layer overflows float16 in inference.

Source: https://github.com/nagadomi/nunif/issues/669
Finding: output-not-finite
Says: bfloat16|float32
Fix: torch.float16 => torch.bfloat16
"""

import torch
from common import table
from torch import nn

model = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 3)).eval()
x, _ = table(32)
with torch.no_grad():
    model[2].weight *= 2e5  # fault
    for _ in range(100):
        with torch.autocast("cpu", torch.float16):  # fault
            out = model(4 * x)  # shows
