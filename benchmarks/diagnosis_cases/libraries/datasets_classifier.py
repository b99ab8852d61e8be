"""A BERT classifier reads a Hugging Face dataset, in batches that are padded to their longest row.

Needs: datasets, transformers
"""

import datasets
import torch
from common import sentences
from torch import nn
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification

texts = [tokens[: 24 + i % 9].tolist() for i, tokens in enumerate(sentences(16 * 60) + 1)]
rows = datasets.Dataset.from_dict({"tokens": texts, "label": [tokens[0] % 2 for tokens in texts]})


def collate(batch):
    tokens = nn.utils.rnn.pad_sequence([torch.tensor(row["tokens"]) for row in batch], batch_first=True)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": torch.tensor([row["label"] for row in batch])}


sizes = {"hidden_size": 96, "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=101, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), 5e-4)
for batch in DataLoader(rows, 16, shuffle=True, collate_fn=collate):
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
