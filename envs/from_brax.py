"""Brax environments as `PureEnv`."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from ..utils.errors import InputError, one_line, suggest
from ..utils.imports import import_extra
from ..utils.seeding import BLANK_KEY
from .pure import PureEnv

_DEFAULT_TIME_LIMIT = 1000  # that of brax.envs.create


def make_brax(name: str, kwargs: Mapping[str, Any], time_limit: int | None) -> Any:
    """`kwargs` are those of `brax.envs.create`: `backend`, `episode_length`, `action_repeat` and so on."""
    envs = import_extra("brax.envs", "env_backend=brax", "brax")
    if name not in envs._envs:
        fix = suggest(name, envs._envs, f"use one of {', '.join(envs._envs)}")
        raise InputError(f"unknown brax environment {name!r}; {fix}")
    try:
        length = {} if time_limit is None else {"episode_length": time_limit * kwargs.get("action_repeat", 1)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not actively being maintained")
            return envs.create(name, **{**kwargs, **length})
    except Exception as error:
        fix = f"check env_kwargs={dict(kwargs)}, and that mujoco is older than version 4"
        raise InputError(f"cannot make {name} ({one_line(error)}); {fix}") from error


def from_brax(env: Any) -> PureEnv:
    from brax.envs import Wrapper
    from brax.envs.wrappers.training import AutoResetWrapper, EpisodeWrapper, VmapWrapper

    # That wrapper overwrites the final observation, and returns to the same first state every time.
    env = env.env if isinstance(env, AutoResetWrapper) else env
    episodes, layer = None, env
    while isinstance(layer, Wrapper):
        if isinstance(layer, AutoResetWrapper | VmapWrapper):
            raise InputError(
                f"the Brax environment has a {type(layer).__name__}, and pathrl batches and resets environments "
                "itself; make it with auto_reset=False and no batch_size"
            )
        episodes, layer = layer if isinstance(layer, EpisodeWrapper) else episodes, layer.env

    def reset(key: Any) -> tuple[Any, Any]:
        state = env.reset(key)
        return state, state.obs

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        state = env.step(state, action)
        # `done` covers the time limit too. info["time_out"] is no guide: the pendulum sets it when it falls.
        truncated = state.info["truncation"] != 0 if episodes else np.False_
        return state, state.obs, state.reward, (state.done != 0) & ~truncated, truncated, state.metrics

    return PureEnv(
        reset=reset,
        step=step,
        observation_space=_unbounded(jax.eval_shape(reset, BLANK_KEY)[1]),
        action_space=gymnasium.spaces.Box(-1, 1, (env.action_size,)),
        time_limit=-(-episodes.episode_length // episodes.action_repeat) if episodes else _DEFAULT_TIME_LIMIT,
    )


def _unbounded(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return gymnasium.spaces.Dict({key: _unbounded(part) for key, part in observation.items()})
    return gymnasium.spaces.Box(-np.inf, np.inf, observation.shape)
