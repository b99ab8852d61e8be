"""A diffusers U-Net learns to predict noise, so its loss depends on the timesteps drawn.

Needs: diffusers
"""

import torch
import torch.nn.functional as F
from common import pictures
from diffusers import DDPMScheduler, UNet2DModel
from diffusers.optimization import get_cosine_schedule_with_warmup

blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
model = UNet2DModel(16, block_out_channels=(16, 32), layers_per_block=1, norm_num_groups=8, **blocks)
noising = DDPMScheduler()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
scheduler = get_cosine_schedule_with_warmup(optimizer, 10, 50)
for images in pictures(4 * 50, 16)[0].split(4):
    noise, timesteps = torch.randn_like(images), torch.randint(1000, (4,))
    loss = F.mse_loss(model(noising.add_noise(images, noise, timesteps), timesteps).sample, noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
