"""Gymnasium-Robotics' goal API: where the goals are in an observation, and what reaching one is worth."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...utils.errors import InputError, RunError, one_line
from ...utils.trees import Tree
from ..spaces.arrays import ArraySpace
from ..spaces.base import UNMASKED_KEY, Spaces
from .normalizing_wrappers import wrapper_chain

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def goals_in(observations: Tree) -> Tree:
    """The environment's own dictionary, also where a mask from `info` has been put beside it."""
    return observations if ACHIEVED in observations else observations.get(UNMASKED_KEY)


def require_goals(spaces: Spaces) -> None:
    parts = spaces.observation
    parts = goals_in(parts) if isinstance(parts, Mapping) else None
    goals = [parts.get(key) for key in (ACHIEVED, DESIRED)] if isinstance(parts, Mapping) else [None]
    if (
        not all(isinstance(goal, ArraySpace) for goal in goals)
        or len({np.shape(goal.low) for goal in goals if goal}) > 1
    ):
        raise InputError(
            f"agent.hindsight needs a Dict observation whose {ACHIEVED} and {DESIRED} are arrays of one shape, and "
            f"the environment has {spaces}; give it those keys, or switch hindsight off"
        )


class GoalRules:
    """The `compute_reward` and `compute_terminated` of `env`, for goals `[B, ...]`. Their `info` is empty."""

    def __init__(self, env: Any) -> None:
        self._reward, self._terminated = (_method(env, name) for name in ("compute_reward", "compute_terminated"))
        if self._reward is None:
            lacking = (
                "this run has no environment" if env is None else f"{type(wrapper_chain(env)[0]).__name__} has none"
            )
            raise InputError(
                f"agent.hindsight needs the environment's compute_reward(achieved_goal, desired_goal, info), and "
                f"{lacking}; add that method, or switch hindsight off"
            )
        self._batched = {self._reward: True, self._terminated: True}

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._of_each(self._reward, achieved, desired).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """None are owed to a goal if the environment does not say."""
        try:
            if self._terminated is not None:
                return self._of_each(self._terminated, achieved, desired).astype(bool)
        except RunError as error:
            if not isinstance(error.__cause__, NotImplementedError):  # as that of the base class GoalEnv is
                raise
        return np.zeros(len(achieved), bool)

    def _of_each(self, method: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Row by row unless it answers for each row of a batch: the mazes' `compute_terminated` gives one for all."""
        if self._batched[method] and len(achieved) > 1:
            with contextlib.suppress(Exception):
                if (answers := np.asarray(method(achieved, desired, {}))).shape == (len(achieved),):
                    return answers
            self._batched[method] = False
        try:
            return np.array([method(*pair, {}) for pair in zip(achieved, desired, strict=True)]).reshape(len(achieved))
        except Exception as error:
            raise RunError(
                f"the environment's {getattr(method, '__name__', method)} failed with {one_line(error)}; for "
                "agent.hindsight it must give one number from the two goals alone, with an empty info"
            ) from error


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost wrapper's. A vector environment's members are asked too."""
    layers = wrapper_chain(env)
    layers = [*wrapper_chain(next(iter(getattr(layers[0], "envs", ())), None)), *layers]
    return next(filter(callable, (getattr(layer, name, None) for layer in reversed(layers))), None)
