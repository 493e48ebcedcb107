"""DQN's replay on the host: a ring of steps, and samplers of its rows and of n-step windows."""

from .samplers import PriorSampler, UniformSampler
from .transition_ring import ReplayBuffer

__all__ = ["PriorSampler", "PrioritizedSampler", "ReplayBuffer", "UniformSampler"]

PrioritizedSampler = PriorSampler
