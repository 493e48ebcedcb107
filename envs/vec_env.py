"""Environments stepped one after another, with the vector interface of Stable-Baselines."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..utils.errors import InputError
from ..utils.settings import whole_number
from ..utils.trees import Tree, tree_assign, tree_copy, tree_map, tree_take
from .base import as_reward
from .calls import EnvCalls
from .gymnasium_vector import is_vector_env

__all__ = ["DummyVecEnv", "VecEnv"]


class VecEnv:
    """`envs` are instances, of Gymnasium's API or the four-value one. The spaces are those of one environment.

    With `auto_reset`, one that finishes is reset within the same step.
    """

    def __init__(self, envs: Iterable[Any], auto_reset: bool = True) -> None:
        self.envs = list(envs) if isinstance(envs, Iterable) else []
        if not self.envs or any(isinstance(env, type) or is_vector_env(env) for env in self.envs):
            raise InputError(f"envs={envs!r} is not allowed; give a list of single environments")
        if len({id(env) for env in self.envs}) < len(self.envs):
            raise InputError("the same environment is in the list twice; make a new one for each place")
        self._calls = [EnvCalls(env) for env in self.envs]
        self.n_envs, self.auto_reset = len(self.envs), auto_reset
        self.observation_spaces = [env.observation_space for env in self.envs]
        self.action_spaces = [env.action_space for env in self.envs]
        self.observation_space, self.action_space = self.observation_spaces[0], self.action_spaces[0]
        self.seeded = False
        self._next_seeds: dict[int, int] = {}
        self._observations: Tree = None

    def __len__(self) -> int:
        return self.n_envs

    def seed(self, seed: int) -> list[int]:
        """Gives environment i and its action space `seed + i`; a Gymnasium one gets it at its next reset."""
        seeds = [whole_number("seed", seed, least=0) + index for index in range(self.n_envs)]
        for index, (env, own) in enumerate(zip(self.envs, seeds, strict=True)):
            if callable(getattr(env, "seed", None)):
                env.seed(own)
            if not callable(getattr(env, "seed", None)) or hasattr(env, "np_random_seed"):
                self._next_seeds[index] = own
            if hasattr(env.action_space, "seed"):
                env.action_space.seed(own)
        self.seeded = True
        return seeds

    def reset(self) -> Tree:
        """Observations `[n_envs, ...]`."""
        for index in range(self.n_envs):
            observation = self._reset_one(index)
            if self._observations is None:
                self._observations = _blank(self.observation_space, observation, self.n_envs)
            tree_assign(self._observations, index, observation)
        return tree_copy(self._observations)

    def step(self, actions: Any) -> tuple[Tree, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Observations, rewards, done flags and infos, each with an entry for every environment.

        The info of one that finished has its `terminal_observation`, and whether it was `TimeLimit.truncated`.
        """
        observations, rewards, done, infos = self._observations, [], np.zeros(self.n_envs, bool), []
        if observations is None:
            raise RuntimeError("step() was called before the first episode; call reset() first")
        if len(actions) != self.n_envs:
            raise InputError(f"got {len(actions)} actions; give one for each of {self.n_envs} environments")
        for index, env in enumerate(self._calls):
            observation, reward, terminated, truncated, info = env.step(actions[index])
            rewards.append(reward if type(reward) is float else as_reward(reward))
            tree_assign(observations, index, observation)
            info = dict(info or ())
            if terminated or truncated:
                done[index], final = True, tree_copy(tree_take(observations, index))
                info |= {"terminal_observation": final, "TimeLimit.truncated": not terminated}
                if self.auto_reset:
                    tree_assign(observations, index, self._reset_one(index))
            infos.append(info)
        copies = observations.copy() if type(observations) is np.ndarray else tree_copy(observations)
        return copies, np.array(rewards), done, infos

    def close(self) -> None:
        for env in self._calls:
            env.close()

    def _reset_one(self, index: int) -> Any:
        return self._calls[index].reset(self._next_seeds.pop(index, None))


class DummyVecEnv(VecEnv):
    """The same from functions that each make an environment."""

    def __init__(self, env_fns: Iterable[Callable[[], Any]], auto_reset: bool = True) -> None:
        listed = list(env_fns) if isinstance(env_fns, Iterable) else []
        if not listed or not all(map(callable, listed)):
            raise InputError(f"env_fns={env_fns!r} is not allowed; give a list of functions, or use VecEnv")
        super().__init__([make() for make in listed], auto_reset)


def _blank(space: Any, observation: Tree, count: int) -> Tree:
    """In the space's dtypes, since a first observation of whole numbers says nothing of the later ones."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        dtype = getattr(space, "dtype", None)
        return tree_map(lambda leaf: np.zeros((count, *np.shape(leaf)), dtype or np.asarray(leaf).dtype), observation)
    if isinstance(parts, tuple | list):
        return tuple(_blank(part, own, count) for part, own in zip(parts, observation, strict=True))
    return {key: _blank(part, observation[key], count) for key, part in parts.items()}
