"""DQN's general defaults; needs --config.env."""

from pathrl.configs import Config
from pathrl.trainers.dqn import DqnConfig


def get_config() -> Config:
    return Config(agent=DqnConfig())
