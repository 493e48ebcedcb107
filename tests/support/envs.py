"""Tiny environments with known answers."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces, vector, wrappers


class Counter(gymnasium.Env):
    """Shows 0, 1, ... and ends at `length`, paying 1 a step. It reuses one array, as real environments do."""

    def __init__(self, length=2, truncate=False):
        self.observation_space = spaces.Box(0, 1000, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.length, self.truncate = length, truncate
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        done = bool(self.shown[0] == self.length)
        info = {"success": done, "note": "text"}
        return self.shown, 1, done and not self.truncate, done and self.truncate, info


class Faulty(Counter):
    """Goes wrong on its `at`-th step."""

    def __init__(self, fault, at=3, length=5):
        super().__init__(length)
        self.fault, self.left = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left:
            return observation, reward, *rest
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "observation":
            return observation * np.nan, reward, *rest
        return observation, {"reward": np.inf, "huge": 1e30}[self.fault], *rest


class Unrepeatable(Counter):
    """Its observations depend on something that no seed controls."""

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.float32(np.random.default_rng().uniform(0, 0.5)), *rest


class Constant(gymnasium.Env):
    """One state and a reward of 1. Each episode is one step, so its value is 1, or 1 / (1 - gamma) if truncated."""

    def __init__(self, truncate):
        self.observation_space, self.action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)
        self.truncate = truncate

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, not self.truncate, self.truncate, {}


class Cue(gymnasium.Env):
    """Shows one of two cues, and pays 1 for the matching action: 5 or 6, or a number near 12 or 18."""

    def __init__(self, continuous=False, nested=False):
        self.continuous, self.nested = continuous, nested
        self.action_space = spaces.Box(10, 20, (1,), np.float64) if continuous else spaces.Discrete(2, start=5)
        self.observation_space = spaces.Box(0, 1, (1,), np.float64)
        if nested:
            parts = spaces.Tuple([spaces.Discrete(2, start=3), spaces.Box(0, 255, (2, 2), np.uint8)])
            self.observation_space = spaces.Dict({"a/b.c": parts, "bits": spaces.MultiBinary(2)})

    def show(self, cue):
        if self.nested:
            return {"bits": np.ones(2, np.int8), "a/b.c": (3 + cue, np.full((2, 2), 200, np.uint8))}
        return np.array([cue], np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action.dtype == self.action_space.dtype
        reward = 1 - abs(action[0] - (12, 18)[self.cue]) / 5 if self.continuous else action == 5 + self.cue
        self.cue, self.steps = int(self.np_random.integers(2)), self.steps + 1
        return self.show(self.cue), reward, self.steps == 4, False, {}


class OldStylePair(gymnasium.Env):
    """The four-value API under Gymnasium's base class, with an observation that looks like (observation, info)."""

    def __init__(self):
        self.observation_space = spaces.Tuple([spaces.Discrete(9), spaces.Discrete(9)])
        self.action_space = spaces.Discrete(2)

    def seed(self, seed):
        self.seeded_with = seed

    def reset(self):
        self.steps = 0
        return 3, 4

    def step(self, action):
        self.steps += 1
        done = self.steps == 2 or action == 1
        return (3 + self.steps, 4), 1.0, done, {"TimeLimit.truncated": True} if self.steps == 2 else {}


class Chords(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiBinary(3)


def make_cue():
    return Cue()


class Typist(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Text(5)


gymnasium.register("Typist-v0", Typist, disable_env_checker=True)


class Paying(gymnasium.Env):
    """Pays `pay + bonus` for each of `length` steps."""

    observation_space, action_space = gymnasium.spaces.Box(0, np.inf, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, length=5, pay=1.0, bonus=0.0):
        self.length, self.pay = length, pay + bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), self.pay, self.steps == self.length, False, {}


def as_cleanrl(env):
    env = wrappers.TransformObservation(wrappers.NormalizeObservation(env), lambda x: x.clip(-10, 10), None)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def normalized(kind, make=lambda: Paying(pay=20)):
    def member():
        return as_cleanrl(make())

    if kind == "outside":
        return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(vector.SyncVectorEnv([make] * 2)))
    if kind == "async":
        return vector.AsyncVectorEnv([member] * 2, context="fork")
    return vector.SyncVectorEnv([member] * 2, autoreset_mode="SameStep") if kind == "sync" else member()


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


class Slow(gymnasium.Env):
    """Takes two milliseconds a step, and says which process it is in. Its reward counts its earlier episodes."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, rank=0, log=None, growth=1):
        self.rank, self.log, self.growth, self.fails_if_seeded, self.episodes = rank, log, growth, None, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += self.growth
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        time.sleep(0.002)
        if self.fails_if_seeded == self.np_random_seed:
            raise ValueError("the simulator broke")
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(".")
        observation = self.np_random.random(2, np.float32)
        return observation, float(action + self.episodes), bool(observation[0] < 0.2), False, {"pid": os.getpid()}
