"""Environments stepped one after another, with the vector interface of Tianshou."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..utils.arrays import as_numpy, is_tensor, stack_rows
from ..utils.errors import InputError
from ..utils.trees import tree_map
from .base import as_reward
from .host.env_group import EnvGroup, made_by

__all__ = ["DummyVectorEnv"]


class DummyVectorEnv(EnvGroup):
    """Steps any of several environments one after another, as a `Collector` takes them. None resets itself.

    Args:
        env_fns: functions without arguments, which each return a new environment, of Gymnasium's API or the
            four-value one. It needs no spaces.

    Attributes:
        reset_infos: the info of each environment's latest reset; empty in the four-value API.

    Examples:
        >>> import gymnasium
        >>> from pathrl.envs import DummyVectorEnv
        >>> envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 3)
        >>> envs.reset().shape
        (3, 4)
        >>> observations, rewards, done, infos = envs.step([1, 0], id=[0, 2])
        >>> observations.shape, infos[0]
        ((2, 4), {'TimeLimit.truncated': False})
    """

    def __init__(self, env_fns: Iterable[Callable[[], Any]]) -> None:
        super().__init__(made_by(env_fns))
        self.reset_infos: list[dict[str, Any]] = [{} for _ in self.envs]

    @property
    def action_space(self) -> list[Any]:
        """That of each environment."""
        return [env.action_space for env in self.envs]

    @property
    def observation_space(self) -> list[Any]:
        """That of each environment."""
        return [env.observation_space for env in self.envs]

    def reset(self, id: Any = None) -> Any:
        """Begins an episode in some environments, and keeps their infos in `reset_infos`.

        Args:
            id: an environment's number, or N of them. By default all.

        Returns:
            Observations `[N, ...]`, in the order of `id`.
        """
        observations = []
        for index in self._chosen(id):
            observation, info = self._reset_one(index)
            observations.append(observation)
            self.reset_infos[index] = dict(info or ())
        return _stacked(observations)

    def step(self, actions: Any, id: Any = None) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """Takes one step in some environments.

        Args:
            actions: one for each of them, or a dict or tuple of arrays `[N, ...]`, nested as the action space is.
            id: an environment's number, or N of them. By default all.

        Returns:
            Observations `[N, ...]`, rewards `[N, ...]`, done flags `[N]` and an array of N infos. The info of a
            Gymnasium environment has `TimeLimit.truncated`.
        """
        chosen, results = self._chosen(id), []
        actions, infos = self._one_each(actions, len(chosen)), np.empty(len(chosen), object)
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
        return _stacked(observations), _stacked_rewards(rewards), np.array(done), infos

    def render(self) -> list[Any]:
        """What each environment's `render` returns."""
        return [env.render() for env in self.envs]

    def _chosen(self, ids: Any) -> Sequence[int]:
        listed = range(len(self)) if ids is None else np.ravel(ids).tolist()
        if not listed or not all(type(index) is int and 0 <= index < len(self) for index in listed):
            raise InputError(f"id={ids!r} is not allowed; give whole numbers from 0 to {len(self) - 1}")
        return listed


def _stacked(observations: Sequence[Any]) -> Any:
    if isinstance(observations[0], Mapping):
        return {key: _stacked([observation[key] for observation in observations]) for key in observations[0]}
    return stack_rows([_copied(x) if isinstance(x, tuple) else x for x in observations])


def _copied(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return copy.deepcopy(tree_map(lambda part: as_numpy(part) if is_tensor(part) else part, parts))


def _stacked_rewards(rewards: Sequence[Any]) -> np.ndarray:
    """A reward may be a vector, but an array of one element is a number."""
    stacked = stack_rows(rewards)
    if stacked.dtype.kind == "O":  # some are numbers and some are arrays
        return np.array([as_reward(reward) for reward in rewards])
    return stacked.reshape(len(rewards)) if stacked.ndim > 1 and stacked.size == len(rewards) else stacked
