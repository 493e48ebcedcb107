"""Environments stepped one after another in this process."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..utils.errors import InputError
from ..utils.trees import Tree, tree_assign, tree_copy, tree_equal, tree_take
from .base import EpisodeEnd, Step, as_reward, info_numbers, longest_time_limit
from .history import ActionHistory
from .single import SingleEnv


class SerialEnvs:
    """`Envs` over a list of environments. `time_limit` truncates episodes, on top of any limit of their own."""

    def __init__(self, envs: Sequence[Any], time_limit: int | None = None) -> None:
        if len({id(env) for env in envs}) < len(envs):
            raise InputError("the factory returned the same environment twice; make a new one on each call")
        self._envs = [SingleEnv(env, time_limit) for env in envs]
        self.num_envs = len(envs)
        self.spaces = self._envs[0].spaces
        if any(env.spaces != self.spaces for env in self._envs):
            raise InputError("the factory's environments differ in their spaces; make them all alike")
        self.time_limit = longest_time_limit(env.time_limit for env in self._envs)
        self.observations = self.spaces.blank_observations(self.num_envs)
        self._history = ActionHistory(self.spaces.action, [()] * self.num_envs)
        nested = not isinstance(self.observations, np.ndarray)
        self._put_observation = (
            functools.partial(tree_assign, self.observations) if nested else self.observations.__setitem__
        )

    def reset(self, seeds: Sequence[int]) -> None:
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            self._put_observation(index, env.reset(seed))
        self._history = ActionHistory(self.spaces.action, [()] * self.num_envs)

    def step(self, actions: np.ndarray) -> Step:
        rewards, ends, put = [], [], self._put_observation
        self._history.append(actions.copy())  # an environment may alter the array that it is given
        for index, env in enumerate(self._envs):
            observation, reward, terminated, truncated, info = env.step(actions[index])
            rewards.append(float(reward) if isinstance(reward, float) else as_reward(reward))
            put(index, observation)
            if terminated or truncated:
                final_observation = tree_copy(tree_take(self.observations, index))
                ends.append(EpisodeEnd(index, bool(terminated), final_observation, info_numbers(info)))
                put(index, env.reset())
                self._history.restart(index)
        return Step(rewards, ends)

    def snapshot(self) -> list[Tree]:
        return [
            {
                "start": env.episode_start,
                "actions": self._history.actions_of(index),
                "observation": tree_copy(tree_take(self.observations, index)),
            }
            for index, env in enumerate(self._envs)
        ]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost, open_episodes = [], []
        for index, (env, saved) in enumerate(zip(self._envs, snapshots, strict=True)):
            replayable = "start" in saved and saved["actions"] is not None
            observation = env.replay(saved["start"], saved["actions"]) if replayable else None
            if observation is not None:
                self._put_observation(index, observation)
            if observation is None or not tree_equal(tree_take(self.observations, index), saved["observation"]):
                self._put_observation(index, env.reset(spare_seeds[index]))
                lost.append(index)
            open_episodes.append(() if index in lost else saved["actions"])
        self._history = ActionHistory(self.spaces.action, open_episodes)
        return lost

    def close(self) -> None:
        for env in self._envs:
            env.close()
