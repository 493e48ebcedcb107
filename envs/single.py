"""One environment of any Gym generation, behind one call shape, able to replay its current episode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ..utils.errors import InputError
from ..utils.trees import Tree
from .atari import emulator_state, restore_emulator
from .spaces import read_spaces


def declared_time_limit(env: Any) -> int | None:
    """The most steps that `TimeLimit` wrappers allow. A `spec` is no guide: it outlives the wrapper's removal."""
    limits = []
    while env is not None:
        attributes = getattr(env, "__dict__", {})
        limits.append(attributes.get("_max_episode_steps"))
        env = attributes.get("env")
    return min((int(limit) for limit in limits if limit and 0 < limit < math.inf), default=None)


def _without_bookkeeping(env: Any) -> tuple[Any, int | None]:
    """What is inside the wrappers that `gymnasium.make` adds, and their time limit. `step` goes straight there."""
    limit = None
    if type(env) is TimeLimit:
        env, limit = env.env, env._max_episode_steps
    return env.env if type(env) is OrderEnforcing else env, limit


class SingleEnv:
    """Tells the old API from the new by what the calls return, never by the base class."""

    def __init__(self, env: Any, time_limit: int | None = None) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise InputError(f"{env!r} is not an environment: it has no {name}; pass a Gymnasium one or a PureEnv")
        self.env = env
        self.spaces = read_spaces(env.observation_space, env.action_space)
        self.time_limit = min(filter(None, (time_limit, declared_time_limit(env))), default=None)
        self._stepped, wrapper_limit = _without_bookkeeping(env)
        self._cut_at = min(filter(None, (time_limit, wrapper_limit)), default=None)
        self._steps = 0
        self.episode_start: dict[str, Tree] = {}
        """The last seed given, and the random states from before the last reset unless that took the seed."""

    def reset(self, seed: int | None = None) -> Any:
        self._steps = 0
        if seed is None:
            self.episode_start = {
                "seed": self.episode_start["seed"],
                "random": _get_state(self._generator()),
                "emulator": emulator_state(self.env),
            }
            return self._observation_of(self.env.reset())
        self.episode_start = {"seed": seed}
        observation = self._seeded_reset(seed)
        self.spaces.check_observation(observation)
        return observation

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        """Gymnasium's five values."""
        result = self._stepped.step(action)
        if len(result) == 4:
            observation, reward, done, info = result
            timed_out = bool(done and (info or {}).get("TimeLimit.truncated"))
            result = observation, reward, done and not timed_out, timed_out, info
        self._steps += 1
        return (result[0], result[1], result[2], True, result[4]) if self._steps == self._cut_at else result

    def replay(self, start: Mapping[str, Tree], actions: np.ndarray) -> Any:
        """The observation that `actions` lead to from an `episode_start`; None if they cannot be replayed."""
        observation = self.reset(start["seed"])
        if "random" in start:
            _set_state(self._generator(), start["random"])
            if not restore_emulator(self.env, start.get("emulator")):
                return None
            observation = self.reset()
        for action in actions.copy():
            observation, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return observation

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _generator(self) -> Any:
        return getattr(getattr(self.env, "unwrapped", self.env), "np_random", None)

    def _seeded_reset(self, seed: int) -> Any:
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "seed" not in str(error) and "keyword" not in str(error):
                raise
        else:
            if self._carries_info(result):
                return result[0]
            if not hasattr(self.env, "seed"):
                return result
        # The old API: even a reset that accepts a seed may have ignored it.
        if hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self._observation_of(self.env.reset())

    def _observation_of(self, result: Any) -> Any:
        return result[0] if self._carries_info(result) else result

    def _carries_info(self, result: Any) -> bool:
        """Whether `reset` gave `(observation, info)`, and not an observation that is itself a pair."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            return False
        space = self.spaces.observation
        if not (isinstance(space, tuple) and len(space) == 2 and isinstance(space[1], dict)):
            return True
        try:
            self.spaces.check_observation(result)
        except InputError:
            return True
        return False


def _get_state(generator: Any) -> Tree:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


def _set_state(generator: Any, state: Tree) -> None:
    if state is not None and isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif state is not None and isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
