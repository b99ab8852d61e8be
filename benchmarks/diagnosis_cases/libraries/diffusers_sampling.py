"""A diffusers pipeline makes images.

Needs: diffusers
"""

from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
model = UNet2DModel(16, block_out_channels=(16, 32), layers_per_block=1, norm_num_groups=8, **blocks).eval()
pipeline = DDIMPipeline(model, DDIMScheduler())
for _ in range(4):
    pipeline(batch_size=4, num_inference_steps=25, output_type="np")
