"""Environments for runs with actors."""

import os
import signal
from pathlib import Path

import numpy as np

from support.envs import Counter


class Doomed(Counter):
    """Shows its process id beside its count. The first to reach the middle of its third episode kills its process."""

    def __init__(self, grave):
        super().__init__(length=10)
        self.observation_space = type(self.observation_space)(0, 2**24, (2,), np.float32)
        self.grave, self.episodes = Path(grave), 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self.signed(super().reset(seed=seed)[0]), {}

    def step(self, action):
        count, *rest = super().step(action)
        if self.episodes == 3 and count[0] == 5 and not self.grave.exists():
            self.grave.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return self.signed(count), *rest

    def signed(self, count):
        return np.array([count[0], os.getpid()], np.float32)
