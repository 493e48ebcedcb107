"""An `Envs` wrapper that clips each reward to its sign, as Atari training does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...utils.trees import Tree
from ..base import Envs, Step
from .curriculum import Call, call_envs


class ClippedRewards:
    """`Envs` whose rewards are -1, 0 or 1. Each episode's real total is the `score` in its last `info`."""

    def __init__(self, envs: Envs) -> None:
        self._envs = envs
        self.num_envs, self.spaces, self.time_limit = envs.num_envs, envs.spaces, envs.time_limit
        self.observations = envs.observations
        self._scores = np.zeros(envs.num_envs)

    def reset(self, seeds: Sequence[int]) -> None:
        self._envs.reset(seeds)
        self._scores[:] = 0

    def step(self, actions: Tree) -> Step:
        rewards, ends, idle = self._envs.step(actions)
        self._scores += rewards
        for end in ends:
            end.info["score"], self._scores[end.env] = float(self._scores[end.env]), 0
        return Step(np.sign(rewards).tolist(), ends, idle)

    def snapshot(self) -> list[Tree]:
        return [saved | {"score": score} for saved, score in zip(self._envs.snapshot(), self._scores, strict=True)]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost = self._envs.restore(snapshots, spare_seeds)
        self._scores[:] = [0 if index in lost else saved["score"] for index, saved in enumerate(snapshots)]
        return lost

    def call(self, call: Call) -> list[Any]:
        return call_envs(self._envs, call)

    def close(self) -> None:
        self._envs.close()
