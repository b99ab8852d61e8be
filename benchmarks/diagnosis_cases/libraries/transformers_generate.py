"""A language model answers prompts with generate().

Needs: transformers
"""

from common import sentences
from transformers import LlamaConfig, LlamaForCausalLM

sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 3, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=100, **sizes)).eval()
for prompt in sentences(12, 16):
    model.generate(prompt[None], min_new_tokens=16, max_new_tokens=16, do_sample=True, pad_token_id=0)
