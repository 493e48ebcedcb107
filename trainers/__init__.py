"""Algorithms as pure functions, the driver that runs them, and objects that wrap both."""

from typing import TYPE_CHECKING

from ..utils.imports import lazy_exports

__all__ = ["DQN", "PPO", "AwrTrainer", "awr", "dqn", "ppo"]

if TYPE_CHECKING:
    from . import awr, dqn, ppo
    from .awr_trainer import AwrTrainer
    from .dqn_model import DQN
    from .ppo_model import PPO

__getattr__ = lazy_exports(
    __name__, AwrTrainer=".awr_trainer", DQN=".dqn_model", PPO=".ppo_model", awr=".awr", dqn=".dqn", ppo=".ppo"
)
