"""A user's Gymnasium vector environment, in any autoreset mode."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from ..utils.errors import InputError
from ..utils.trees import Tree, tree_assign, tree_copy, tree_equal, tree_take
from .base import EpisodeEnd, Step, info_numbers, longest_time_limit
from .history import MAX_REPLAYED_STEPS
from .single import declared_time_limit
from .spaces import read_spaces

_NEXT_STEP, _SAME_STEP, _DISABLED = "NextStep", "SameStep", "Disabled"


def is_vector_env(env: Any) -> bool:
    return hasattr(env, "single_observation_space") and hasattr(env, "num_envs")


class _CopyFinalObservation(gymnasium.Wrapper):
    """Gymnasium resets before it hands over a final observation, which loses it if the array is reused."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            copy.deepcopy(observation) if terminated or truncated else observation,
            reward,
            terminated,
            truncated,
            info,
        )


class GymnasiumVectorEnvs:
    """`Envs` over a `gymnasium.vector.VectorEnv`.

    Its members' random states are out of reach, so it is restored by replaying every action since it was seeded.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        # Gymnasium's vector classes share their metadata with the member's class, so it may be another's mode.
        inner = getattr(env, "unwrapped", env)
        mode = getattr(inner, "autoreset_mode", None) or getattr(env, "metadata", {}).get("autoreset_mode")
        self._mode = getattr(mode, "value", mode)
        if self._mode not in (_NEXT_STEP, _SAME_STEP, _DISABLED):
            raise InputError(
                f"{type(env).__name__} does not say when it resets; set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode, or have the factory return a single environment"
            )
        if self._mode == _SAME_STEP and isinstance(inner, gymnasium.vector.SyncVectorEnv):
            inner.envs = [_CopyFinalObservation(member) for member in inner.envs]
        self.num_envs = int(env.num_envs)
        self.spaces = read_spaces(env.single_observation_space, env.single_action_space)
        self.time_limit = longest_time_limit(map(declared_time_limit, getattr(inner, "envs", [None])))
        self.observations = self.spaces.blank_observations(self.num_envs)
        self._resetting: list[int] = []
        self._seed = 0
        self._actions: list[np.ndarray] | None = []

    def reset(self, seeds: Sequence[int]) -> None:
        self._seed, self._actions, self._resetting = seeds[0], [], []
        tree_assign(self.observations, slice(None), self._env.reset(seed=self._seed)[0])

    def step(self, actions: np.ndarray) -> Step:
        if self._actions is not None and len(self._actions) * self.num_envs < MAX_REPLAYED_STEPS:
            self._actions.append(actions.copy())
        else:
            self._actions = None
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        tree_assign(self.observations, slice(None), observations)
        rewards, idle = np.array(rewards, np.float64), self._resetting
        done = np.logical_or(terminated, truncated)
        rewards[idle], done[idle] = 0, False
        ended = np.flatnonzero(done).tolist()
        ends = [self._episode_end(index, bool(terminated[index]), infos) for index in ended]
        if self._mode == _NEXT_STEP:
            self._resetting = ended
        elif self._mode == _DISABLED and ended:
            fresh = self._env.reset(options={"reset_mask": done})[0]
            tree_assign(self.observations, ended, tree_take(fresh, ended))
        return Step(rewards.tolist(), ends, idle)

    def _episode_end(self, index: int, terminated: bool, infos: Any) -> EpisodeEnd:
        final_observation = tree_copy(tree_take(self.observations, index))
        if self._mode == _SAME_STEP:
            info = _member_info(infos, index)
            tree_assign(final_observation, ..., info["final_obs"])
            return EpisodeEnd(index, terminated, final_observation, info_numbers(info.get("final_info")))
        return EpisodeEnd(index, terminated, final_observation, info_numbers(_member_info(infos, index)))

    def snapshot(self) -> list[Tree]:
        actions = None if self._actions is None else np.array(self._actions)
        return [{"seed": self._seed, "actions": actions, "observations": tree_copy(self.observations)}]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        saved = snapshots[0]
        if saved["actions"] is not None and "observations" in saved:
            self.reset([saved["seed"]])
            for actions in saved["actions"]:
                self.step(actions)
            if tree_equal(self.observations, saved["observations"]):
                return []
        self.reset(spare_seeds)
        return list(range(self.num_envs))

    def close(self) -> None:
        self._env.close()


def _member_info(infos: Any, index: int) -> dict[str, Any]:
    """One member's share of a vector `info`, where `infos["_key"]` tells which members set `key`."""
    if not isinstance(infos, Mapping):
        return infos[index]
    return {
        key: _member_info(value, index) if isinstance(value, Mapping) else value[index]
        for key, value in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][index]
    }
