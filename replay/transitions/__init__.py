"""Off-policy replay on the host: a ring of steps, and samplers of its rows and of n-step windows."""

from .ring import ReplayBuffer
from .samplers import PriorSampler, UniformSampler

__all__ = ["PriorSampler", "PrioritizedSampler", "ReplayBuffer", "UniformSampler"]

PrioritizedSampler = PriorSampler
