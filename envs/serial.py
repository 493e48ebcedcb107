"""Environments stepped one after another in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..utils.errors import InputError
from ..utils.trees import Tree, tree_assign, tree_copy, tree_equal, tree_take
from .base import EpisodeEnd, Step, info_numbers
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
        limits = [env.time_limit or 0 for env in self._envs]
        self.time_limit = max(limits) if all(limits) else None
        self.observations = self.spaces.blank_observations(self.num_envs)

    def reset(self, seeds: Sequence[int]) -> None:
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            tree_assign(self.observations, index, env.reset(seed))

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, ends = self.observations, np.empty(self.num_envs), []
        given = list(actions)
        copies = given if actions.ndim == 1 else actions.copy()  # scalars cannot be altered
        for index, env in enumerate(self._envs):
            observation, reward, terminated, truncated, info = env.step(given[index], copies[index])
            rewards[index] = reward.item() if type(reward) is np.ndarray else reward
            tree_assign(observations, index, observation)
            if terminated or truncated:
                final_observation = tree_copy(tree_take(observations, index))
                ends.append(EpisodeEnd(index, bool(terminated), final_observation, info_numbers(info)))
                tree_assign(observations, index, env.reset())
        return Step(rewards, ends)

    def snapshot(self) -> list[Tree]:
        return [
            {**env.snapshot(), "observation": tree_copy(tree_take(self.observations, index))}
            for index, env in enumerate(self._envs)
        ]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost = []
        for index, (env, snapshot) in enumerate(zip(self._envs, snapshots, strict=True)):
            observation = env.replay(snapshot) if "random_state" in snapshot else None
            if observation is not None:
                tree_assign(self.observations, index, observation)
                if tree_equal(tree_take(self.observations, index), snapshot["observation"]):
                    continue
            tree_assign(self.observations, index, env.reset(spare_seeds[index]))
            lost.append(index)
        return lost

    def close(self) -> None:
        for env in self._envs:
            env.close()
