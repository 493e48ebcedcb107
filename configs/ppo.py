"""PPO's general defaults; needs --config.env."""

from pathrl.configs import Config
from pathrl.trainers.ppo import PpoConfig


def get_config() -> Config:
    return Config(num_envs=8, agent=PpoConfig(rollout_steps=256))
