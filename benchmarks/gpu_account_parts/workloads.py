"""Models for gpu_account.py: workloads.py KIND [BATCH] [STEPS]. Each may take 8 GiB of the GPU."""

import sys
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

LIMIT_BYTES = 8 * 2**30
BATCHES = {"cnn": 48, "resnet50": 128, "transformer": 24, "trainer": 24, "compiled": 24, "lora": 8}
WIDTH, LENGTH, WORDS = 768, 512, 8192


class Stage(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.down, self.conv = nn.Conv2d(before, after, 3, 2, 1), nn.Conv2d(after, after, 3, 1, 1)
        self.norm = nn.BatchNorm2d(after)

    def forward(self, x):
        x = self.down(x)
        y = self.conv(F.silu(x))
        y = self.norm(y)
        return F.relu(x + y)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.out, self.norm = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        mixed = self.mix(self.norm(x))
        y = F.scaled_dot_product_attention(*mixed.unflatten(-1, (3, 12, -1)).permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.Sequential(*(Block() for _ in range(8)))

    def forward(self, input_ids, labels):
        logits = self.head(self.blocks(self.embed(input_ids)))
        return {"loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def build(kind):
    if kind == "cnn":
        stages = [Stage(3, 128), Stage(128, 256), Stage(256, 512), Stage(512, 1024)]
        return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1024, 10))
    if kind == "resnet50":
        import torchvision

        return torchvision.models.resnet50().to(memory_format=torch.channels_last)
    if kind == "lora":
        import peft
        import transformers

        sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "num_attention_heads": 16}
        base = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, use_cache=False, **sizes))
        return peft.get_peft_model(base, peft.LoraConfig(r=64, target_modules="all-linear"))
    return Language()


def train_with_trainer(model, batch, steps, after_step):
    import transformers

    class Tell(transformers.TrainerCallback):
        def on_step_end(self, *args, optimizer, **kwargs):
            after_step(model, optimizer)

    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(WORDS, (4 * batch * steps, LENGTH))]
    options = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "gradient_accumulation_steps": 4}
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(), per_device_train_batch_size=batch, num_train_epochs=1, bf16=True, **options
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Tell()]).train()


def train(kind, batch=None, steps=60, after_step=lambda model, optimizer: None):
    torch.cuda.set_per_process_memory_fraction(LIMIT_BYTES / torch.cuda.get_device_properties(0).total_memory)
    torch.manual_seed(0)
    model, batch = build(kind).cuda(), batch or BATCHES[kind]
    if kind == "trainer":
        return train_with_trainer(model, batch, steps // 2, after_step)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4, fused=True)
    forward = torch.compile(model) if kind == "compiled" else model
    images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    ids, classes = torch.randint(WORDS, (batch, LENGTH), device="cuda"), torch.randint(10, (batch,), device="cuda")
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            if kind in ("cnn", "resnet50"):
                loss = F.cross_entropy(forward(images), classes)
            else:
                loss = forward(input_ids=ids, labels=ids)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(model, optimizer)
    return torch.cuda.synchronize()


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
