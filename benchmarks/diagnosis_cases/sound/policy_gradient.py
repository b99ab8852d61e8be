"""REINFORCE with a baseline, whose loss wanders around 0."""

import torch
from common import classifier, table

policy = classifier()
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
for _ in range(200):
    states, best_actions = table(256)
    choice = torch.distributions.Categorical(logits=policy(states))
    actions = choice.sample()
    rewards = (actions == best_actions).float()
    loss = -(choice.log_prob(actions) * (rewards - rewards.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
