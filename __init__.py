"""Reinforcement learning in JAX from whole trajectories."""

from typing import TYPE_CHECKING

from .utils.errors import InputError, RunError
from .utils.imports import lazy_exports

__version__ = "0.1.0"
__all__ = [
    "Config",
    "InputError",
    "Report",
    "Result",
    "RunError",
    "TrainedPolicy",
    "evaluate",
    "load_config",
    "load_policy",
    "train",
]

if TYPE_CHECKING:
    from .configs import Config, load_config
    from .experiments.saved import evaluate, load_policy
    from .experiments.training import Result, train
    from .trainers.callbacks import Report
    from .trainers.policy import TrainedPolicy

__getattr__ = lazy_exports(
    __name__,
    Config=".configs",
    load_config=".configs",
    evaluate=".experiments.saved",
    load_policy=".experiments.saved",
    train=".experiments.training",
    Result=".experiments.training",
    Report=".trainers.callbacks",
    TrainedPolicy=".trainers.policy",
)
