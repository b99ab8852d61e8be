"""A callback of Trainer copies the whole model after every step.

Source: https://github.com/keras-team/keras/issues/608
Needs: transformers
Finding: slow-line
Says: deepcopy
Fix: copy.deepcopy(model) => None
Gain: required
"""

import copy

from common import Stopwatch, sentences
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class KeepLast(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        self.last = copy.deepcopy(model)  # fault
        watch.tick()


watch = Stopwatch()
model = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_positions=8, n_embd=16, n_layer=6, n_head=2))
rows = [{"input_ids": row, "labels": row} for row in sentences(300, 8)]
arguments = TrainingArguments("out", num_train_epochs=1, per_device_train_batch_size=2, save_strategy="no")
Trainer(model, arguments, train_dataset=rows, callbacks=[KeepLast()]).train()
watch.report()
