"""Q-learning with a target network in eval mode. The values grow as rewards spread, and the loss with them."""

import copy

import torch
import torch.nn.functional as F
from common import classifier, table

model = classifier()
target = copy.deepcopy(model).eval()
optimizer = torch.optim.Adam(model.parameters(), 5e-4)
states, best_actions = table(4096)
for step in range(250):
    rows, actions = torch.randint(4095, (128,)), torch.randint(10, (128,))
    rewards = 1 + (actions == best_actions[rows]).float()
    with torch.no_grad():
        returns = rewards + 0.99 * target(states[rows + 1]).amax(1)
    loss = F.mse_loss(model(states[rows]).gather(1, actions[:, None])[:, 0], returns)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        target.load_state_dict(model.state_dict())
