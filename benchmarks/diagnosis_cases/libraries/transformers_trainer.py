"""Hugging Face's Trainer with warm-up, accumulation, logging and evaluation.

Needs: transformers, accelerate
"""

from common import sentences
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_positions=32, n_embd=96, n_layer=2, n_head=2))
rows = [{"input_ids": tokens, "labels": tokens} for tokens in sentences(16 * 50)]
arguments = TrainingArguments(
    "out",
    num_train_epochs=1,
    gradient_accumulation_steps=2,
    learning_rate=1e-3,
    warmup_steps=10,
    logging_steps=10,
    eval_strategy="steps",
    eval_steps=25,
    save_strategy="no",
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16]).train()
