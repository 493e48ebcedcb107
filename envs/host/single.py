"""One environment with checked spaces, able to replay its current episode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...utils.trees import Tree, tree_copy
from ..spaces.arrays import count_rows, row_splitter
from ..spaces.base import read_spaces
from .atari import emulator_state, restore_emulator
from .curriculum import CallLog, Repeater
from .gym_api import EnvCalls, require_parts
from .normalizing_wrappers import Normalized, wrapper_chain


def declared_time_limit(env: Any) -> int | None:
    """The most steps that `TimeLimit` wrappers allow. A `spec` is no guide: it outlives the wrapper's removal."""
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in wrapper_chain(env)]
    return min((int(limit) for limit in limits if limit and 0 < limit < math.inf), default=None)


class SingleEnv(EnvCalls):
    def __init__(self, env: Any, time_limit: int | None = None) -> None:
        require_parts(env, "observation_space", "action_space")
        self.given, self.normalized = env, Normalized.around(env)
        super().__init__(self.normalized or env, time_limit)
        self.spaces = read_spaces(env.observation_space, env.action_space)
        self.time_limit = min(filter(None, (time_limit, declared_time_limit(env))), default=None)
        self.episode_start: dict[str, Tree] = {}
        """The last seed given, and the wrappers' and (unless it took the seed) random states before the last reset."""
        self.fits_its_space = False
        """Whether a first observation has passed the strict check."""
        self.calls = CallLog()
        self._early: tuple[int, tuple[Any, Any]] | None = None

    def reset_early(self, seed: int) -> Any:
        """The `info` of a reset that stands in for the next one, if that has the same seed."""
        self._early = seed, self.reset_with_info(seed)
        return self._early[1][1]

    def reset_with_info(self, seed: int | None = None) -> tuple[Any, Any]:
        early, self._early = self._early, None
        if early is not None and early[0] == seed:
            return early[1]
        self.calls.reset()
        wrappers = {"wrappers": self.normalized.wrapper_state()} if self.normalized else {}
        if seed is None:
            self.episode_start = wrappers | {
                "seed": self.episode_start["seed"],
                "random": _get_state(self._generator()),
                "emulator": emulator_state(self.env),
            }
            return super().reset_with_info()
        self.episode_start = wrappers | {"seed": seed}
        observation, info = super().reset_with_info(seed)
        if not self.fits_its_space:
            self.spaces.check_observation(observation)
            self.fits_its_space = True
        return observation, info

    def replay(self, start: Mapping[str, Tree], actions: Tree, calls: Repeater) -> tuple[Any, Any] | None:
        """The observation and `info` that `actions [T, ...]` lead to from an `episode_start`; None if they do not."""
        self.load_wrappers(start)
        observation, info = self.reset_with_info(start["seed"])
        if calls.up_to() and "random" not in start:
            self.load_wrappers(start)
            observation, info = self.reset_with_info(start["seed"])
        if "random" in start:
            _set_state(self._generator(), start["random"])
            if not restore_emulator(self.env, start.get("emulator")):
                return None
            self.load_wrappers(start)
            observation, info = self.reset_with_info()
        split = row_splitter(self.spaces.action) or list
        for action in split(tree_copy(actions)) if count_rows(actions) else ():
            calls.up_to(self.steps)
            observation, _, terminated, truncated, info = self.step(action)
            if terminated or truncated:
                return None
        return observation, info

    def load_wrappers(self, saved: Mapping[str, Tree]) -> None:
        if self.normalized and "wrappers" in saved:
            self.normalized.load_wrapper_state(saved["wrappers"])
            self._early = None

    def _generator(self) -> Any:
        return getattr(getattr(self.env, "unwrapped", self.env), "np_random", None)


def _get_state(generator: Any) -> Tree:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


def _set_state(generator: Any, state: Tree) -> None:
    if state is not None and isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif state is not None and isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
