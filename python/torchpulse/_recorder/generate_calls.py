"""What one call of the generate() of transformers is given, and how many tokens it returns."""

from __future__ import annotations

from typing import Any

from torchpulse._recorder import contents

_INPUTS = ("inputs", "input_ids", "input_features", "inputs_embeds", "pixel_values", "decoder_input_ids")


class GenerateCall:
    def __init__(self, torch: Any, args: Any, kwargs: Any) -> None:
        self._torch = torch

        def option(name: str) -> Any:
            holders = (kwargs.get("generation_config"), contents.stored(args[0], "generation_config"))
            values = (contents.stored(holder, name) for holder in holders)
            return kwargs.get(name, next((value for value in values if value is not None), None))

        tensors = [value for value in (*args[1:2], *map(kwargs.get, _INPUTS)) if self._is_batch(value)]
        each, self._ends = option("num_return_sequences"), option("eos_token_id")
        # These are 0 if they are not known. A beam search works on more sequences than it returns.
        self.sequences = tensors[0].shape[0] * (each if type(each) is int else 1) if tensors else 0
        self.prompt_width = tensors[0].shape[1] if tensors and not tensors[0].is_floating_point() else 0
        # The tokens at the start of each result that are not new.
        self._given = self.prompt_width if tensors else 1
        if getattr(contents.stored(args[0], "config"), "is_encoder_decoder", False):
            start = kwargs.get("decoder_input_ids")
            self._given = start.shape[1] if self._is_batch(start) else 1

    def _is_batch(self, value: Any) -> bool:
        return type(value) is self._torch.Tensor and value.dim() >= 2

    def new_tokens(self, result: Any) -> int:
        """Without the padding after a text's end, or 0 if that is not known. generate() has just waited for the GPU."""
        texts: Any = dict.get(result, "sequences") if isinstance(result, dict) else result
        if not self._is_batch(texts) or texts.dim() != 2 or texts.is_floating_point():
            return 0
        rows, width = texts.shape[0], max(texts.shape[1] - self._given, 0)
        ends = self._ends.tolist() if type(self._ends) is self._torch.Tensor else self._ends
        ends = [end for end in (ends if type(ends) in (list, tuple) else [ends]) if type(end) is int]
        if rows == 1 or not ends:
            return int(rows * width)
        new = (text[self._given :] for text in texts.tolist())
        return sum(min((text.index(end) + 1 for end in ends if end in text), default=width) for text in new)
