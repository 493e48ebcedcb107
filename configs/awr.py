"""AWR's general defaults; needs --config.env."""

from pathrl.configs import Config
from pathrl.trainers.awr import AwrConfig


def get_config() -> Config:
    return Config(
        agent=AwrConfig(
            optimizer="adam",
            learning_rate=1e-3,
            critic_learning_rate=1e-3,
            actor_steps=300,
            temperature=0.5,
            action_std=0.3,
        )
    )
