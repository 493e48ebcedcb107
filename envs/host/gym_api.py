"""One call shape for an environment of any Gym generation, told by what its calls return and never by its class."""

from collections.abc import Mapping
from typing import Any

from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ...utils.errors import InputError
from ..spaces.base import class_names


def carries_info(env: Any, result: Any) -> bool:
    """Whether `reset` gave `(observation, info)`, and not an observation that is itself such a pair."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        return False
    parts = getattr(getattr(env, "observation_space", None), "spaces", None)
    keys = getattr(parts[1], "spaces", None) if isinstance(parts, tuple) and len(parts) == 2 else None
    return not (isinstance(keys, Mapping) and set(keys) == set(result[1] or ()))


def require_parts(env: Any, *names: str) -> None:
    if hasattr(env, "possible_agents") or {"AECEnv", "ParallelEnv"} & class_names(env):
        raise InputError(
            f"{type(env).__name__} is a PettingZoo environment, and multi-agent learning is not supported; wrap it as "
            "a Gymnasium environment for one agent, in which the others are part of the world"
        )
    for name in names:
        if not hasattr(env, name):
            raise InputError(f"{env!r} is not an environment: it has no {name}; pass a Gymnasium one or a PureEnv")


def _without_bookkeeping(env: Any) -> tuple[Any, int | None]:
    """What is inside the wrappers that `gymnasium.make` adds, and their time limit. `step` goes straight there."""
    limit = None
    if type(env) is TimeLimit:
        env, limit = env.env, env._max_episode_steps
    return env.env if type(env) is OrderEnforcing else env, limit


class EnvCalls:
    """`time_limit` truncates episodes, on top of any limit of the environment's own."""

    def __init__(self, env: Any, time_limit: int | None = None) -> None:
        require_parts(env, "reset", "step")
        self.env = env
        self._stepped, wrapper_limit = _without_bookkeeping(env)
        self._cut_at = min(filter(None, (time_limit, wrapper_limit)), default=None)
        self.has_four_values, self.steps = False, 0  # the episode's steps, with one that is under way

    def reset_with_info(self, seed: int | None = None) -> tuple[Any, Any]:
        """The old API's `info` is None."""
        self.steps = 0
        if seed is not None:
            try:
                result = self.env.reset(seed=seed)
            except TypeError as error:
                if "seed" not in str(error) and "keyword" not in str(error):
                    raise
            else:
                if carries_info(self.env, result):
                    return result
                if not hasattr(self.env, "seed"):
                    return result, None
            # The old API: even a reset that accepts a seed may have ignored it.
            if hasattr(self.env, "seed"):
                self.env.seed(seed)
        result = self.env.reset()
        return result if carries_info(self.env, result) else (result, None)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        """Gymnasium's five values."""
        self.steps += 1
        result = self._stepped.step(action)
        if len(result) == 4:
            (observation, reward, done, info), self.has_four_values = result, True
            timed_out = bool(done and (info or {}).get("TimeLimit.truncated"))
            result = observation, reward, done and not timed_out, timed_out, info
        return (result[0], result[1], result[2], True, result[4]) if self.steps == self._cut_at else result

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
