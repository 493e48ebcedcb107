"""Monitoring, vector environments, and the adapters that give every kind of environment one interface."""

from typing import TYPE_CHECKING

from ..utils.imports import lazy_exports

__all__ = ["DummyVecEnv", "DummyVectorEnv", "Monitor", "MonitorToolChain", "StatsRecorder", "VecEnv", "VideoRecorder"]

if TYPE_CHECKING:
    from .dummy_vector_env import DummyVectorEnv
    from .monitor import Monitor
    from .monitor_tools import MonitorToolChain
    from .stats_recorder import StatsRecorder
    from .vec_env import DummyVecEnv, VecEnv
    from .video_recorder import VideoRecorder

__getattr__ = lazy_exports(
    __name__,
    DummyVecEnv=".vec_env",
    DummyVectorEnv=".dummy_vector_env",
    Monitor=".monitor",
    MonitorToolChain=".monitor_tools",
    StatsRecorder=".stats_recorder",
    VecEnv=".vec_env",
    VideoRecorder=".video_recorder",
)
