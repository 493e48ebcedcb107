"""Buffers of single steps, and a collector that fills them, with the interface of Tianshou 0.4. NumPy only."""

from .batch import Batch
from .buffer import ReplayBuffer
from .collector import Collector
from .managers import CachedReplayBuffer, ReplayBufferManager, VectorReplayBuffer
from .prioritized import PrioritizedReplayBuffer

__all__ = [
    "Batch",
    "CachedReplayBuffer",
    "Collector",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "ReplayBufferManager",
    "VectorReplayBuffer",
]
