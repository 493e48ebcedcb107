"""Brax environments as `PureEnv`."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from ...utils.errors import InputError, suggest
from ...utils.seeding import BLANK_KEY
from ...utils.system.imports import import_extra
from ..faults import cannot_make
from ..host.normalizing_wrappers import wrapper_chain
from ..spaces.base import class_names
from .pure import PureEnv
from .randomization import Randomizer, randomized

_DEFAULT_TIME_LIMIT = 1000  # that of brax.envs.create
_SUMS = "episode_metrics"  # where EpisodeWrapper keeps its own, which lack the metrics of any wrapper round it
_LENGTH, _AVERAGED = "length", "per_step"  # Brax's evaluation divides a metric that is so named by the length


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
        raise cannot_make(name, error, fix) from error


def from_brax(env: Any, time_limit: int | None = None, randomizer: Randomizer | None = None) -> PureEnv:
    """`time_limit` replaces the environment's `episode_length`."""
    from brax.envs.wrappers.training import AutoResetWrapper, EpisodeWrapper

    # That wrapper overwrites the final observation, and returns to the same first state every time.
    env = env.env if isinstance(env, AutoResetWrapper) else env
    env = env if time_limit is None else _with_time_limit(env, time_limit)
    layers = wrapper_chain(env)
    episodes = next((layer for layer in layers if isinstance(layer, EpisodeWrapper)), None)
    for layer in layers:
        if any(name.endswith(("AutoResetWrapper", "VmapWrapper")) for name in class_names(layer)):
            raise InputError(
                f"the environment has a {type(layer).__name__}, and pathrl batches and resets environments itself; "
                "make it with auto_reset=False and no batch_size, or in Playground without wrap_for_brax_training"
            )
    physics = _Physics(layers[0])

    def reset(key: Any, **drawn: Any) -> tuple[Any, Any]:
        with physics.changed(drawn):
            state = env.reset(key)
        state = _with_sums(state, {name: jnp.zeros(()) for name in _summands(state, 0)})
        return state, state.obs

    def step(key: Any, state: Any, action: Any, **drawn: Any) -> tuple[Any, ...]:
        before = dict(state.info[_SUMS])
        with physics.changed(drawn):
            state = env.step(state, action)
        summands = _summands(state, episodes.action_repeat if episodes else 1)
        sums = {name: before.get(name, 0) + value for name, value in summands.items()}
        metrics = {
            name: total / sums[_LENGTH] if name.endswith(_AVERAGED) else total
            for name, total in sums.items()
            if name in state.metrics
        }
        # `done` covers the time limit too. info["time_out"] is no guide: the pendulum sets it when it falls.
        truncated = state.info["truncation"] != 0 if episodes else np.False_
        return _with_sums(state, sums), state.obs, state.reward, (state.done != 0) & ~truncated, truncated, metrics

    pure = PureEnv(
        reset=reset,
        step=step,
        observation_space=_unbounded(jax.eval_shape(reset, BLANK_KEY)[1]),
        action_space=gymnasium.spaces.Box(-1, 1, (env.action_size,)),
        time_limit=-(-episodes.episode_length // episodes.action_repeat) if episodes else _DEFAULT_TIME_LIMIT,
    )
    return randomized(pure, functools.partial(physics.draw, randomizer.load()), randomizer) if randomizer else pure


class _Physics:
    """The model of a bare environment of Brax or Playground. Its arrays go by their numbers."""

    def __init__(self, env: Any) -> None:
        self._env, self._name = env, "_mjx_model" if hasattr(env, "_mjx_model") else "sys"

    def draw(self, randomize: Callable[..., Any], key: Any) -> dict[str, Any]:
        """The arrays that `randomize(model, keys [N]) -> (models, in_axes)` varies, for one key."""
        models, axes = randomize(getattr(self._env, self._name), key[None])
        leaves, layout = jax.tree.flatten(models)
        each = zip(leaves, cast(Any, layout).flatten_up_to(axes), strict=True)
        return {str(k): jnp.squeeze(leaf, axis) for k, (leaf, axis) in enumerate(each) if axis is not None}

    @contextlib.contextmanager
    def changed(self, drawn: Mapping[str, Any]) -> Iterator[None]:
        """The environments read their model from an attribute, so it is swapped while they are traced."""
        if not drawn:
            yield
            return
        leaves, layout = jax.tree.flatten(model := getattr(self._env, self._name))
        setattr(self._env, self._name, jax.tree.unflatten(layout, (drawn.get(str(k), x) for k, x in enumerate(leaves))))
        try:
            yield
        finally:
            setattr(self._env, self._name, model)


def _with_time_limit(env: Any, steps: int) -> Any:
    """Copies of its wrappers, since the factory may have kept them."""
    from brax.envs import Wrapper
    from brax.envs.wrappers.training import EpisodeWrapper

    if not isinstance(env, Wrapper):
        return env
    env = copy.copy(env)
    env.env = _with_time_limit(env.env, steps)
    if isinstance(env, EpisodeWrapper):
        env.episode_length = steps * env.action_repeat
    return env


def _summands(state: Any, steps: int) -> dict[str, Any]:
    """The metrics that are single numbers, and `steps` if some of them are to be averaged."""
    found = {name: x for name, x in state.metrics.items() if not isinstance(x, Mapping) and not jnp.shape(x)}
    return found | {_LENGTH: steps} if any(name.endswith(_AVERAGED) for name in found) else found


def _with_sums(state: Any, sums: dict[str, Any]) -> Any:
    return state.replace(info={**state.info, _SUMS: {**state.info.get(_SUMS, {}), **sums}})


def _unbounded(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return gymnasium.spaces.Dict({key: _unbounded(part) for key, part in observation.items()})
    return gymnasium.spaces.Box(-np.inf, np.inf, observation.shape)
