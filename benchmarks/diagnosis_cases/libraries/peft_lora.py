"""LoRA on a frozen language model. Half of the adapter starts at 0, so the other half has no gradient at first.

Needs: peft, transformers
"""

import torch
from common import sentences
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup

sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
adapter = LoraConfig(r=4, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = get_peft_model(LlamaForCausalLM(LlamaConfig(vocab_size=100, **sizes)), adapter).train()
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
scheduler = get_linear_schedule_with_warmup(optimizer, 10, 80)
for tokens in sentences(8 * 80).split(8):
    loss = model(input_ids=tokens, labels=tokens).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
