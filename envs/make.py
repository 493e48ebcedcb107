"""From an id, a factory or a live environment to `Envs`."""

import contextlib
import functools
import importlib
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..utils.errors import InputError, one_line, suggest
from ..utils.imports import import_user_module, missing_extra
from .base import Envs
from .gymnasium_vector import GymnasiumVectorEnvs, is_vector_env
from .serial import SerialEnvs

EnvFactory: TypeAlias = Callable[[], Any]

_EXTRAS = ("mujoco", "box2d")


def factory_for_id(env_id: str, backend: str, kwargs: Mapping[str, Any]) -> EnvFactory:
    """A factory for a registered id; `module:Id` first imports the module that registers it."""
    library = _import_backend(backend)
    module, _, name = env_id.rpartition(":")
    if module:
        import_user_module(module)
    registry = library.envs.registry
    versions = [spec for spec in registry.values() if spec.id.rpartition("-v")[0] == name]
    spec = registry.get(name) or max(versions, key=lambda spec: spec.version, default=None)
    if spec is None:
        fix = suggest(name, registry, "use a registered id, or module:Id to import the module that registers it")
        raise InputError(f"unknown {backend} environment {env_id!r}; {fix}")
    return functools.partial(_make_registered, backend, spec, dict(kwargs))


def _import_backend(backend: str) -> Any:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Gym prints a notice when it is imported
            return importlib.import_module(backend)
    except ImportError as error:
        raise missing_extra(f"env_backend={backend}", backend) from error


def _make_registered(backend: str, spec: Any, kwargs: dict[str, Any]) -> Any:
    library = _import_backend(backend)
    try:
        # Gym's checker fails on NumPy 2, and `Spaces.check_observation` covers what matters here.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return library.make(spec, **{"disable_env_checker": True, **kwargs})
    except Exception as error:
        if isinstance(error, ImportError | library.error.DependencyNotInstalled):
            for extra in _EXTRAS:
                if f"envs.{extra}." in str(spec.entry_point):
                    raise missing_extra(spec.id, extra) from error
        fix = f"check env_kwargs={kwargs}" if kwargs else "check that it is installed and what env_kwargs it needs"
        raise InputError(f"cannot make {spec.id} ({one_line(error)}); {fix}") from error


def make_envs(factory: EnvFactory, num_envs: int, workers: int = 0, time_limit: int | None = None) -> Envs:
    """`num_envs` environments, or the members of the one vector environment that `factory` returns."""
    if workers:
        from .workers import WorkerEnvs

        build = functools.partial(_serial_envs, factory, time_limit)
        return WorkerEnvs(build, num_envs, min(workers, num_envs))
    first = factory()
    if is_vector_env(first):
        return adopt(first, time_limit)
    return SerialEnvs([first, *(factory() for _ in range(num_envs - 1))], time_limit)


def _serial_envs(factory: EnvFactory, time_limit: int | None, count: int) -> SerialEnvs:
    envs = [factory() for _ in range(count)]
    if is_vector_env(envs[0]):
        raise InputError("a vector environment cannot be split over workers; set env_workers=0")
    return SerialEnvs(envs, time_limit)


def adopt(env: Any, time_limit: int | None = None) -> Envs:
    """`Envs` over a live environment, single or vector."""
    if not is_vector_env(env):
        return SerialEnvs([env], time_limit)
    if time_limit is not None:
        raise InputError(
            f"a limit of {time_limit} steps cannot be put on a vector environment; wrap its members in TimeLimit"
        )
    return GymnasiumVectorEnvs(env)
