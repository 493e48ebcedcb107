"""Environments stepped one after another, with the vector interface of Tianshou."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..utils.arrays import stack_rows
from ..utils.errors import InputError
from .env_group import EnvGroup, made_by

__all__ = ["DummyVectorEnv"]


class DummyVectorEnv(EnvGroup):
    """Nothing resets itself. `id` is an environment's number or several, by default all; each gets a row."""

    def __init__(self, env_fns: Iterable[Callable[[], Any]]) -> None:
        super().__init__(made_by(env_fns))

    @property
    def action_space(self) -> list[Any]:
        return [env.action_space for env in self.envs]

    @property
    def observation_space(self) -> list[Any]:
        return [env.observation_space for env in self.envs]

    def reset(self, id: Any = None) -> Any:
        return _stacked([self._reset_one(index) for index in self._chosen(id)])

    def step(self, actions: Any, id: Any = None) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """Observations, rewards, done flags and an array of infos. A Gymnasium one's has `TimeLimit.truncated`."""
        chosen, results = self._chosen(id), []
        if type(actions) is not np.ndarray or len(actions) != len(chosen):
            actions = self._one_each(actions, len(chosen))
        infos = np.empty(len(chosen), object)
        for place, index in enumerate(chosen):
            env, action = self._calls[index], actions[place]
            # Copied, since an environment may alter it, and the caller is about to store it.
            observation, reward, terminated, truncated, info = env.step(
                action.copy() if type(action) is np.ndarray else action
            )
            infos[place] = dict(info or ()) | (
                {} if env.has_four_values else {"TimeLimit.truncated": bool(truncated and not terminated)}
            )
            results.append((observation, reward, bool(terminated or truncated)))
        observations, rewards, done = zip(*results, strict=True)
        return _stacked(observations), np.array(rewards), np.array(done), infos

    def render(self) -> list[Any]:
        return [env.render() for env in self.envs]

    def _chosen(self, ids: Any) -> Sequence[int]:
        listed = range(len(self)) if ids is None else np.ravel(ids).tolist()
        if not listed or not all(type(index) is int and 0 <= index < len(self) for index in listed):
            raise InputError(f"id={ids!r} is not allowed; give whole numbers from 0 to {len(self) - 1}")
        return listed


def _stacked(observations: Sequence[Any]) -> Any:
    if isinstance(observations[0], Mapping):
        return {key: _stacked([observation[key] for observation in observations]) for key in observations[0]}
    return stack_rows([copy.deepcopy(x) if isinstance(x, tuple) else x for x in observations])
