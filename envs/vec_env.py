"""Environments stepped one after another, with the vector interface of Stable-Baselines."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..utils.arrays import as_numpy
from ..utils.errors import InputError, RunError
from ..utils.trees import Tree, tree_assign, tree_copy, tree_map, tree_take
from .base import as_reward
from .faults import place
from .host.env_group import EnvGroup, made_by
from .host.gym_api import require_parts
from .spaces.arrays import ArraySpace, blank_values
from .spaces.base import read_space
from .spaces.observations import ObservationError, observation_checker

__all__ = ["DummyVecEnv", "VecEnv"]


class VecEnv(EnvGroup):
    """Steps a list of environments one after another, as objects such as `DQN` take them.

    Args:
        envs: instances, of Gymnasium's API or the four-value one.
        auto_reset: whether one that finishes is reset within the same step.

    Attributes:
        envs: the instances, as a list.
        n_envs: how many there are.
        observation_space, action_space: those of one environment.
        observation_spaces, action_spaces: those of each.
        infos: the info that came with each one's current observation, be it from a step or from a reset.

    Raises:
        InputError: if `envs` is empty, has one twice, or has anything but single environments.

    Examples:
        >>> import gymnasium
        >>> from pathrl.envs import VecEnv
        >>> envs = VecEnv([gymnasium.make("CartPole-v1") for _ in range(3)])
        >>> envs.seed(0)
        [0, 1, 2]
        >>> envs.reset().shape
        (3, 4)
        >>> observations, rewards, done, infos = envs.step([0, 1, 0])
        >>> rewards.tolist(), done.tolist()
        ([1.0, 1.0, 1.0], [False, False, False])
    """

    def __init__(self, envs: Iterable[Any], auto_reset: bool = True) -> None:
        super().__init__(envs)
        for env in self.envs:
            require_parts(env, "observation_space", "action_space")
        self.n_envs, self.auto_reset = len(self.envs), auto_reset
        self.observation_spaces = [env.observation_space for env in self.envs]
        self.action_spaces = [env.action_space for env in self.envs]
        self.observation_space, self.action_space = self.observation_spaces[0], self.action_spaces[0]
        self.infos: list[Any] = [None] * self.n_envs
        self._observations: Tree = None

    def peek(self) -> Any:
        """The first environment's info. Before any `reset` it takes one, which then stands in for the next."""
        if self._observations is None and self._early is None:
            self._early = self._reset_one(0)
        return self._early[1] if self._early else self.infos[0]

    def steps_of(self, index: int) -> int:
        """The length of an environment's episode so far."""
        return self._calls[index].steps

    def reset(self) -> Tree:
        """Begins an episode in every environment.

        Returns:
            New arrays of observations `[n_envs, ...]`, nested as the space is.
        """
        for index in range(self.n_envs):
            observation, info = self._reset_one(index)
            if self._observations is None:
                space = _stored_space(self.observation_space, observation)
                self._observations, self._check = blank_values(space, self.n_envs), observation_checker(space)
            self._show(index, observation, info)
        return tree_copy(self._observations)

    def step(self, actions: Any) -> tuple[Tree, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Takes one step in every environment.

        Args:
            actions: one for each, or a dict or tuple of arrays `[n_envs, ...]`, nested as the action space is.

        Returns:
            Observations `[n_envs, ...]`, rewards `[n_envs]`, done flags `[n_envs]` and a list of infos. The info of one
            that finished has its `terminal_observation`, and whether it was `TimeLimit.truncated`. With `auto_reset`,
            its row of the observations begins the next episode.

        Raises:
            RuntimeError: before the first `reset`, or if an observation does not fit its space.
        """
        observations, rewards, done, infos = self._observations, [], np.zeros(self.n_envs, bool), []
        if observations is None:
            raise RuntimeError("step() was called before the first episode; call reset() first")
        actions = self._one_each(actions, self.n_envs)
        for index, env in enumerate(self._calls):
            observation, reward, terminated, truncated, info = env.step(actions[index])
            rewards.append(as_reward(reward))
            self._show(index, observation, info)
            info = dict(info or ())
            if terminated or truncated:
                done[index], final = True, tree_copy(tree_take(observations, index))
                info |= {"terminal_observation": final, "TimeLimit.truncated": not terminated}
                if self.auto_reset:
                    self._show(index, *self._reset_one(index))
            infos.append(info)
        return tree_copy(observations), np.array(rewards), done, infos

    def _show(self, index: int, observation: Any, info: Any) -> None:
        self.infos[index] = info
        try:
            tree_assign(self._observations, index, self._check(observation))
        except ObservationError as error:
            raise RunError(error.at(place(index, self.steps_of(index)))) from None


class DummyVecEnv(VecEnv):
    """A `VecEnv` that makes its environments.

    Args:
        env_fns: functions without arguments, which each return a new environment.
        auto_reset: whether one that finishes is reset within the same step.

    Examples:
        >>> import gymnasium
        >>> from pathrl.envs import DummyVecEnv
        >>> DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")] * 2).reset().shape
        (2, 3)
    """

    def __init__(self, env_fns: Iterable[Callable[[], Any]], auto_reset: bool = True) -> None:
        super().__init__(made_by(env_fns), auto_reset)


def _stored_space(space: Any, observation: Tree) -> Any:
    """The observation's shapes with the space's dtypes: whole numbers at first say nothing of the later ones."""

    def stored(value: Any) -> ArraySpace:
        array = as_numpy(value)
        with contextlib.suppress(InputError):  # unlike a run, a `VecEnv` takes any space
            if (declared := read_space(space, "observation")).shape == array.shape:
                return declared
        blank = np.zeros(array.shape, getattr(space, "dtype", None) or array.dtype)
        return ArraySpace(False, blank, blank)

    parts = getattr(space, "spaces", None)
    if parts is None:
        return tree_map(stored, observation)
    if isinstance(parts, tuple | list):
        return tuple(_stored_space(part, own) for part, own in zip(parts, observation, strict=True))
    return {key: _stored_space(part, observation[key]) for key, part in parts.items()}
