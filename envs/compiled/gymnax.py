"""gymnax environments as `PureEnv`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium
import jax

from ...utils.errors import InputError, suggest
from ...utils.seeding import BLANK_KEY
from ...utils.system.imports import import_extra
from ..faults import cannot_make
from .pure import PureEnv

_BOOKKEEPING = ("discount", "terminated", "truncated", "final_observation")


def make_gymnax(name: str, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """An environment and its parameters. Keywords that name a parameter set it; the rest go to the constructor."""
    gymnax = _import_gymnax()
    if name not in gymnax.registered_envs:
        fix = suggest(name, gymnax.registered_envs, "use an id in gymnax.registered_envs")
        raise InputError(f"unknown gymnax environment {name!r}; {fix}")
    try:
        try:
            return gymnax.make(name, **kwargs)
        except TypeError:
            fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])}
        env, params = gymnax.make(name, **{key: value for key, value in kwargs.items() if key not in fields})
        return env, params.replace(**{key: value for key, value in kwargs.items() if key in fields})
    except Exception as error:
        raise cannot_make(name, error, f"check env_kwargs={dict(kwargs)}") from error


def from_gymnax(env: Any, params: Any = None, time_limit: int | None = None) -> PureEnv:
    library = _import_gymnax().environments
    as_gymnasium = library.spaces.gymnax_space_to_gym_space
    params = env.default_params if params is None else params
    if time_limit is not None:
        params = params.replace(max_steps_in_episode=time_limit)
    # gymnax's own `step` also computes a reset, every time. Only a wrapper or an override makes it necessary.
    bare = getattr(type(env), "step", None) is library.environment.Environment.step

    def reset(key: Any, **drawn: Any) -> tuple[Any, Any]:
        observation, state = env.reset(key, params.replace(**drawn))
        return state, observation

    def step(key: Any, state: Any, action: Any, **drawn: Any) -> tuple[Any, ...]:
        own = params.replace(**drawn)
        if bare:
            observation, state, reward, terminated, info = env.step_env(key, state, action, own)
            truncated = env.is_truncated(state, own)
        else:
            _, state, reward, terminated, truncated, info = env.step(key, state, action, own)
            observation = info["final_observation"]
        numbers = {name: value for name, value in info.items() if name not in _BOOKKEEPING}
        return state, observation, reward, terminated, truncated, numbers

    space, first = as_gymnasium(env.observation_space(params)), jax.eval_shape(reset, BLANK_KEY)[1]
    if isinstance(space, gymnasium.spaces.Box) and first.dtype.kind == "f" != space.low.dtype.kind:
        space = gymnasium.spaces.Box(space.low, space.high, dtype=first.dtype)  # Catch declares integers, wrongly
    return PureEnv(
        reset=reset,
        step=step,
        observation_space=space,
        action_space=as_gymnasium(env.action_space(params)),
        time_limit=int(params.max_steps_in_episode),
    )


def _import_gymnax() -> Any:
    gymnax = import_extra("gymnax", "env_backend=gymnax", "gymnax")
    if not hasattr(gymnax.environments.environment.Environment, "is_truncated"):
        raise InputError("this gymnax cannot tell truncation from termination; run: pip install 'gymnax>=1.1'")
    return gymnax
