"""Four-value environments whose observations are random and whose reward is the step's number."""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces


class FakeImageEnv:
    def __init__(self, max_steps=1000):
        self.metadata = {"render.modes": ["rgb_array"]}
        self.spec = SimpleNamespace(id="FakeEnv")
        self.observation_space, self.action_space = spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Discrete(6)
        self.max_steps, self.steps, self.shown = max_steps, 0, None

    def seed(self, seed):
        self.observation_space.seed(seed)
        self.action_space.seed(seed)

    def reset(self):
        self.steps, self.shown = 0, self.observation_space.sample()
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps, self.shown = self.steps + 1, self.observation_space.sample()
        return self.shown, self.steps, self.steps >= self.max_steps, {}

    def render(self, mode="rgb_array"):
        return self.shown

    def close(self):
        pass


class FakeContinuousEnv(FakeImageEnv):
    """Its last action has a range of no width."""

    def __init__(self, max_steps=1000):
        super().__init__(max_steps)
        reach = np.append(np.ones(15, np.float32), np.float32(0))
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (64,)), spaces.Box(-reach, reach)
        self.metadata = {"render.modes": []}
