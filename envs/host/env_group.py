"""A list of environments of either API, seeded and closed together."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...utils.errors import InputError
from ...utils.settings import whole_number
from ...utils.trees import tree_take
from ..spaces.arrays import count_rows
from .gym_api import EnvCalls
from .gymnasium_vector import is_vector_env


def is_many_envs(env: Any) -> bool:
    """Whether it is a vector environment: ours, or Gymnasium's, Stable-Baselines' or Tianshou's."""
    return isinstance(env, EnvGroup) or is_vector_env(env) or hasattr(env, "step_async") or hasattr(env, "waiting_id")


class EnvGroup:
    """The base of `VecEnv` and `DummyVectorEnv`."""

    def __init__(self, envs: Iterable[Any]) -> None:
        self.envs = list(envs) if isinstance(envs, Iterable) else []
        if not self.envs or any(isinstance(env, type) or is_many_envs(env) for env in self.envs):
            raise InputError(f"envs={envs!r} is not allowed; give a list of single environments")
        if len({id(env) for env in self.envs}) < len(self.envs):
            raise InputError("the same environment is in the list twice; make a new one for each place")
        self._calls = [EnvCalls(env) for env in self.envs]
        self.seeded = False
        self._next_seeds: dict[int, int] = {}
        self._early: tuple[Any, Any] | None = None  # a reset of the first environment that is yet to be shown

    def __len__(self) -> int:
        return len(self.envs)

    def seed(self, seed: int) -> list[int]:
        """Seeds every environment and its action space. A Gymnasium environment gets its seed at its next reset.

        Args:
            seed: a whole number from 0. Environment i gets `seed + i`.

        Returns:
            The seed of each.
        """
        seeds = [whole_number("seed", seed, least=0) + index for index in range(len(self))]
        for index, (env, own) in enumerate(zip(self.envs, seeds, strict=True)):
            if has_method := callable(getattr(env, "seed", None)):
                env.seed(own)
            if not has_method or hasattr(type(getattr(env, "unwrapped", env)), "np_random_seed"):
                self._next_seeds[index] = own
            if hasattr(getattr(env, "action_space", None), "seed"):
                env.action_space.seed(own)
        self.seeded, self._early = True, None
        return seeds

    def close(self) -> None:
        """Closes every environment."""
        for env in self._calls:
            env.close()

    def _one_each(self, actions: Any, count: int) -> Any:
        """`count` actions, from a sequence of them or from arrays `[count, ...]` nested as the action space is."""
        # An array is told first, since finding the space takes a call for each wrapper.
        if type(actions) is not np.ndarray and (
            isinstance(actions, Mapping) or _is_batch(getattr(self.envs[0], "action_space", None), actions, count)
        ):
            actions = [tree_take(actions, row) for row in range(count_rows(actions))]
        if len(actions) != count:
            raise InputError(f"got {len(actions)} actions; give one for each of {count} environments")
        return actions

    def _reset_one(self, index: int) -> tuple[Any, Any]:
        early, self._early = self._early, None
        return early or self._calls[index].reset_with_info(self._next_seeds.pop(index, None))


def _is_batch(space: Any, values: Any, count: int) -> bool:
    """Whether `values` are arrays `[count, ...]` for the parts of a nested space."""

    def fits(part: Any, own: Any) -> bool:
        if hasattr(part, "spaces"):
            return _is_batch(part, own, count)
        return isinstance(own, np.ndarray) and own.shape == (count, *(part.shape or ()))

    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return isinstance(values, Mapping) and all(fits(part, values.get(key)) for key, part in parts.items())
    return parts is not None and type(values) is tuple and len(values) == len(parts) and all(map(fits, parts, values))


def made_by(env_fns: Iterable[Callable[[], Any]]) -> list[Any]:
    listed = list(env_fns) if isinstance(env_fns, Iterable) else []
    if not listed or not all(map(callable, listed)):
        raise InputError(f"env_fns={env_fns!r} is not allowed; give a list of functions that each make an environment")
    return [make() for make in listed]
