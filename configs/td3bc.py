"""The packaged configs of TD3+BC."""

from pathrl.configs import Config, Overrides
from pathrl.configs.iql import OFFLINE
from pathrl.trainers.td3bc import Td3bcConfig


def get_config() -> Config:
    """TD3+BC's general defaults; needs --config.dataset and --config.env."""
    return Config(agent=Td3bcConfig())


def td3bc_offline() -> Overrides:
    """TD3+BC on logged episodes; needs --config.dataset, and --config.env to evaluate or to go on online."""
    return OFFLINE
