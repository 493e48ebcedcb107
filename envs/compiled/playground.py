"""MuJoCo Playground's environments. With Brax's `EpisodeWrapper` round them, they are Brax's."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ...utils.errors import InputError, suggest
from ...utils.system.imports import import_extra
from ..faults import cannot_make
from .randomization import Randomizer


def _registry() -> Any:
    with contextlib.redirect_stdout(sys.stderr):  # stdout is for the run's result
        return import_extra("mujoco_playground", "env_backend=playground", "playground").registry


def make_playground(name: str, kwargs: Mapping[str, Any]) -> Any:
    """The bare environment. `kwargs` override its config, and may be nested as that is."""
    registry = _registry()
    if name not in registry.ALL_ENVS:
        fix = suggest(name, registry.ALL_ENVS, "use a name in mujoco_playground.registry.ALL_ENVS")
        raise InputError(f"unknown playground environment {name!r}; {fix}")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return registry.load(name, config_overrides={"impl": "jax"} | dict(_dotted(kwargs)))
    except Exception as error:
        raise cannot_make(name, error, f"check env_kwargs={dict(kwargs)}") from error


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


def own_randomizer(name: str) -> Randomizer:
    with contextlib.redirect_stdout(None):  # it prints that there is none
        found = _registry().get_domain_randomizer(name)
    if found is None:
        raise InputError(f"Playground has no randomiser for {name}; give domain_randomization a function of your own")
    return Randomizer.from_setting(found)


def as_brax(env: Any) -> Any:
    """With the episode length and the action repeat of its config."""
    from brax.envs.wrappers.training import EpisodeWrapper

    bare = env.unwrapped
    if (impl := bare.mjx_model.impl.value) != "jax":
        raise InputError(f"the environment has impl={impl!r}, whose state pathrl cannot batch or save; set impl='jax'")
    return EpisodeWrapper(env, bare._config.episode_length, bare._config.action_repeat)
