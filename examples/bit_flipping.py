"""A task that only hindsight solves (Andrychowicz et al., 2017): flip bits, one a step, until they match a goal.

Run it with: pathrl --config=examples/bit_flipping.py
"""

import gymnasium
import numpy as np
from gymnasium import spaces

from pathrl import load_config


class BitFlipping(gymnasium.Env):
    """Each step that misses the goal costs 1. An episode has as many steps as there are bits."""

    def __init__(self, bits=15):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.Box(0, 1, (bits,), np.float32) for key in keys})

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def show(self):
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.goal = self.np_random.integers(2, size=self.bits).astype(np.float32)
        while (self.state == self.goal).all():
            self.state = self.np_random.integers(2, size=self.bits).astype(np.float32)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.state[action], self.steps = 1 - self.state[action], self.steps + 1
        reached = bool(self.compute_terminated(self.state, self.goal, {}))
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self.show(), reward, reached, self.steps == self.bits, {"success": reached}


def get_config():
    agent = {"hindsight": True, "multi_step": 1, "gamma": 0.9, "hidden_sizes": 256, "activation": "relu"}
    agent |= {"dueling": True, "learning_rate": 2e-3, "batch_size": 128, "rollout_steps": 8, "schedule": "linear"}
    run = {"env_fn": "examples.bit_flipping:BitFlipping", "total_steps": 150_000, "eval_episodes": 100}
    return load_config("dqn", run | {"agent": agent})
