import torch
import transformers
from workload import ACCUMULATE, BATCH, WORDS, Sentences, options, show


def train(words=None):
    chosen = options(words)
    transformers.set_seed(0)
    config = transformers.BertConfig(
        vocab_size=WORDS, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    arguments = transformers.TrainingArguments(
        output_dir=chosen.checkpoints,
        num_train_epochs=2,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=7,
        gradient_accumulation_steps=ACCUMULATE,
        eval_strategy="steps",
        eval_steps=5,
        save_steps=8,
        logging_steps=1,
        learning_rate=0.01,
        bf16=chosen.precision == "bf16",
        fp16=chosen.precision == "fp16",
        use_cpu=not (torch.cuda.is_available() or torch.backends.mps.is_available()),
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        arguments,
        train_dataset=Sentences(chosen.samples, chosen.delay),
        eval_dataset=Sentences(20),
    )
    trainer.train()  # trains
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {"steps": trainer.state.global_step, "losses": losses}


if __name__ == "__main__":
    show(train())
