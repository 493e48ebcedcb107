"""PPO on HalfCheetah-v5, after Tianshou's MuJoCo settings."""

from pathrl.configs import Config
from pathrl.trainers.ppo import PpoConfig


def get_config() -> Config:
    return Config(
        env="HalfCheetah-v5",
        agent=PpoConfig(
            schedule="linear",
            action_std=0.6,
            value_weight=0.25,
            normalize_advantages=False,
            recompute_advantages=True,
        ),
    )
