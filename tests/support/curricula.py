"""An environment with levels, and callbacks that move through them."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np


class Ladder(gymnasium.Env):
    """Its `level` decides where an episode starts, and its `wind` each step. Success is to end above 0."""

    observation_space, action_space = gymnasium.spaces.Box(-1e6, 1e6, (1,)), gymnasium.spaces.Discrete(2)
    level, wind = 0, np.zeros(2)

    def climb(self, by=1):
        self.level += by
        return self.level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(0, 1 + self.level), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.steps = self.place + self.wind[action], self.steps + 1
        return np.float32([self.place]), float(self.level + action), self.steps == 7, False, {"success": action == 0}


def ladder():
    return gymnasium.wrappers.RecordEpisodeStatistics(Ladder())


def ladders():
    return gymnasium.vector.SyncVectorEnv([ladder] * 2)


def harder(report):
    """It kills its process once, at step 700, if a file of that name asks for it."""
    if report.step == 700 and Path("kill").exists():
        Path("kill").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    report.set_env_attr("wind", np.array([-1, report.step / 100]))
    if report.step % 200 == 0:
        assert report.call_envs("climb", by=2) == [report.step // 100] * 2
    return {"level": report.get_env_attr("level")[0]}


class Counting:
    rows = 0

    def __call__(self, report):
        self.rows += 1
        return {"rows": self.rows}


counting = Counting()
