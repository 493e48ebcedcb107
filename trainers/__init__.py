"""Algorithms as pure functions, the driver that runs them, and objects that wrap both."""

from typing import TYPE_CHECKING

from ..utils.imports import lazy_exports

__all__ = ["AwrTrainer", "awr", "ppo"]

if TYPE_CHECKING:
    from . import awr, ppo
    from .awr_trainer import AwrTrainer

__getattr__ = lazy_exports(__name__, AwrTrainer=".awr_trainer", awr=".awr", ppo=".ppo")
