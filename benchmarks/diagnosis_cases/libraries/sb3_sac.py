"""Stable-Baselines3's SAC on Pendulum: three optimizers, target networks, and an actor's loss that rises.

Needs: stable_baselines3
"""

from stable_baselines3 import SAC

SAC("MlpPolicy", "Pendulum-v1", buffer_size=10_000, seed=0, device="cpu").learn(250)
