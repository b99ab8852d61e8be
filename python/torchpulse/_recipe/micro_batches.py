"""Has Hugging Face's Trainer take each batch in parts and add up their gradients. A step has the same samples."""

from typing import Any

from torchpulse._guest import patch
from torchpulse._recipe import status

SETTINGS = {"micro_batches": "the script made no TrainingArguments"}


def configure(settings: dict[str, Any]) -> None:
    parts = settings["micro_batches"]

    def after_init(original: Any, arguments: Any) -> None:
        # dataclasses.replace() makes new arguments from ones that are divided already.
        sizes = arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps
        if sizes not in divided and sizes[0] % parts != 0:
            status.declined(["micro_batches"], f"a batch of {sizes[0]} has no {parts} equal parts")
        elif sizes not in divided:
            sizes = sizes[0] // parts, sizes[1] * parts
            arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps = sizes
            divided.add(sizes)
            status.used("micro_batches")
        original(arguments)

    def on_import(module: Any) -> None:
        patch.permanent.wrap(module.TrainingArguments, "__post_init__", after_init)

    divided: set[tuple[int, int]] = set()
    patch.permanent.when_imported("transformers.training_args", on_import)
