"""Environments that go wrong while a file in the working directory says so. The same command then finds them mended."""

import dataclasses
import json
import threading
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from support import pure_envs

ORDER = "fault.json"
"""Holds the fault's name and a number of steps."""

_REWARDS = {"nan": np.nan, "divergence": 1e30}


def _order():
    return json.loads(Path(ORDER).read_text()) if Path(ORDER).exists() else (None, 0)


class _Fragile(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self._fault, self._steps_left = _order()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self._steps_left -= 1
        if self._steps_left == 0 and self._fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self._steps_left == 0 and self._fault == "hang":
            threading.Event().wait()
        # One bad reward may never be drawn from a buffer, so they go on.
        return observation, _REWARDS.get(self._fault, reward) if self._steps_left <= 0 else reward, *rest


def cartpole():
    """Each instance goes wrong after that many steps of its own."""
    return _Fragile(gymnasium.make("CartPole-v1"))


def sound_pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=15)


def pendulum():
    return _Fragile(sound_pendulum())


def _fragile_by_chance(env):
    """Nothing in a compiled environment outlasts an episode, so it goes wrong by chance, once in that many steps."""
    fault, steps = _order()

    def step(key, place, action):
        place, observation, reward, *rest = env.step(key, place, action)
        broken = jax.random.uniform(key) * steps < bool(fault)
        return place, observation, jnp.where(broken, _REWARDS.get(fault, 0.0), reward), *rest

    return dataclasses.replace(env, step=step, time_limit=6)


def stride():
    return _fragile_by_chance(pure_envs.stride())


def sound_walk():
    return dataclasses.replace(pure_envs.walk(), time_limit=6)


def walk():
    return _fragile_by_chance(pure_envs.walk())
