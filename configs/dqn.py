"""DQN's general defaults; needs --config.env."""

from pathrl.configs import Config
from pathrl.trainers.dqn import DqnConfig


def get_config() -> Config:
    return Config(agent=DqnConfig(learning_rate=5e-4, batch_size=64, multi_step=3, huber_delta=None, target_period=500))
