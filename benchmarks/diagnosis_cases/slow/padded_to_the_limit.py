"""Short texts are padded to the model's longest length.

Needs: transformers
Finding: padding-waste
Says: 256 tokens
Fix: WIDTH = 256 => WIDTH = 32
Gain: optional
"""

import torch
from common import Stopwatch
from transformers import BertConfig, BertForSequenceClassification

WIDTH = 256  # fault
config = BertConfig(vocab_size=100, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128)
model = BertForSequenceClassification(config)
optimizer = torch.optim.AdamW(model.parameters())
watch = Stopwatch()
for _ in range(25):
    mask = torch.arange(WIDTH) < torch.randint(10, 30, (8, 1))
    tokens = torch.randint(1, 100, (8, WIDTH)) * mask
    loss = model(input_ids=tokens, attention_mask=mask.long(), labels=tokens[:, 0] % 2).loss  # shows
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    watch.tick()
watch.report()
