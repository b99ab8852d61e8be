"""A forward hook is registered in every step and never removed.

Source: https://github.com/huggingface/peft/pull/2761
Finding: slowing-down
Says: hook
Fix: handles.append(handle) => handle.remove()
Gain: required
"""

import torch
import torch.nn.functional as F
from common import Stopwatch, classifier, table

model = classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
x, y = table()
seen, handles = {}, []
watch = Stopwatch()
for _ in range(300):
    handle = model[1].register_forward_hook(lambda _, __, out: seen.update(scale=out.detach().abs().mean()))  # fault
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    handles.append(handle)
    watch.tick()
watch.report()
