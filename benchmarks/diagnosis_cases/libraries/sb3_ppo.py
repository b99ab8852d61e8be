"""Stable-Baselines3's PPO on CartPole, which alternates rollouts and epochs of updates.

Needs: stable_baselines3
"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

PPO("MlpPolicy", make_vec_env("CartPole-v1", 4, seed=0), n_steps=128, seed=0, device="cpu").learn(3072)
