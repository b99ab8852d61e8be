"""A timm vision transformer with mixup, stochastic depth, a cosine schedule from 0, and a moving average.

Needs: timm
"""

import timm
from common import pictures
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3
from torch.utils.data import DataLoader, TensorDataset

model = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2, num_classes=3, drop_path_rate=0.1)
optimizer = create_optimizer_v2(model, "adamw", lr=5e-4, weight_decay=0.05)
scheduler = CosineLRScheduler(optimizer, t_initial=6, warmup_t=1, warmup_lr_init=0)
average, mixup, criterion = ModelEmaV3(model), Mixup(num_classes=3), SoftTargetCrossEntropy()
loader = DataLoader(TensorDataset(*pictures(16 * 10, 64)), 16, shuffle=True)
for epoch in range(6):
    for x, y in loader:
        x, y = mixup(x, y)
        loss = criterion(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update(model)
    scheduler.step(epoch + 1)
