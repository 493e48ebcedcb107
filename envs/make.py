"""Makes `Envs` from an id, a factory or a live environment, with the adapter that its kind needs."""

import contextlib
import functools
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import gymnasium

from ..utils.errors import InputError, RunError, suggest
from ..utils.system.imports import import_extra, import_user_module, missing_extra
from ..utils.system.resources import usable_cores
from .base import FIND_MASKS, NO_MASKS, Envs, InfoMasks
from .faults import CannotMakeEnv, cannot_make
from .host.atari import GameFactory, is_game, register_games
from .host.envpool import EnvPoolEnvs, is_pool
from .host.envpool_ids import PoolFactory, is_pool_game
from .host.gymnasium_vector import GymnasiumVectorEnvs, is_vector_env
from .host.normalizing_wrappers import wrapper_chain
from .host.serial import SerialEnvs
from .spaces.base import class_names

if TYPE_CHECKING:
    from .compiled.pure import CompiledEnv

EnvFactory: TypeAlias = Callable[[], Any]

_EXTRAS = ("mujoco", "box2d")
_LIBRARIES = ("gymnasium", "gym", "ale_py")


def factory_for_id(env_id: str, backend: str, kwargs: Mapping[str, Any], time_limit: int | None = None) -> EnvFactory:
    """A factory for a registered id; `module:Id` first imports the module that registers it."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_user_module(module)
    if backend == "gymnax":
        from .compiled.gymnax import make_gymnax

        return functools.partial(make_gymnax, name, kwargs)
    if backend == "brax":
        from .compiled.brax import make_brax

        return functools.partial(make_brax, name, kwargs, time_limit)
    if backend == "playground":
        from .compiled.playground import make_playground

        return functools.partial(make_playground, name, kwargs)
    if time_limit is not None:
        kwargs = {**kwargs, "max_episode_steps": time_limit}
    if backend == "envpool":
        return PoolFactory(name, kwargs)
    if (spec := _registered_spec(name, backend)) is None:
        registry = _import_backend(backend).envs.registry
        meant = f"ALE/{name}" if f"ALE/{name}" in registry else name
        fix = suggest(meant, registry, "use a registered id, or module:Id to import the module that registers it")
        raise InputError(f"unknown {backend} environment {env_id!r}; {fix}")
    make = functools.partial(_make_registered, backend, spec)
    return GameFactory(spec, kwargs, make) if is_game(spec) else functools.partial(make, dict(kwargs))


def users_constructor(env_id: str, backend: str) -> tuple[Any, bool]:
    """The function or class behind an id, if it can be found, and whether it is the user's own and no library's."""
    module, _, name = env_id.rpartition(":")
    imported = import_user_module(module) if module else None
    if backend not in ("gymnasium", "gym") or (spec := _registered_spec(name, backend)) is None:
        return imported, imported is not None
    entry = spec.entry_point
    home = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
    if isinstance(entry, str):
        try:
            entry = pkgutil.resolve_name(entry)
        except Exception:  # making the environment will say what is wrong
            entry = None
    return entry, entry is not None and re.split("[.:]", home)[0] not in _LIBRARIES


def _registered_spec(name: str, backend: str) -> Any:
    registry = _import_backend(backend).envs.registry
    if backend == "gymnasium" and _find_spec(registry, name) is None:
        register_games(name)
    return _find_spec(registry, name)


def _find_spec(registry: Mapping[str, Any], name: str) -> Any:
    """A name without a version means the latest."""
    versions = [spec for spec in registry.values() if spec.id.rpartition("-v")[0] == name]
    return registry.get(name) or max(versions, key=lambda spec: spec.version, default=None)


def with_stacked_frames(factory: EnvFactory, frames: int) -> EnvFactory:
    """Its observations are the latest `frames`, along a new first axis. Before an episode's start they are 0."""
    if frames > 1 and isinstance(factory, GameFactory | PoolFactory):
        raise InputError(f"env_frame_stack={frames} is not for Atari or EnvPool; set env_kwargs.frame_stack")
    return factory if frames == 1 else functools.partial(_stacked, factory, frames)


def _stacked(factory: EnvFactory, frames: int) -> Any:
    if not isinstance(env := factory(), gymnasium.Env):
        raise InputError(f"env_frame_stack={frames} needs a single Gymnasium environment; stack the frames in env_fn")
    return gymnasium.wrappers.FrameStackObservation(env, frames, padding_type="zero")


def with_randomization(factory: EnvFactory, randomizer: Any, playground_name: str = "") -> EnvFactory:
    """`randomizer` is a `Randomizer`, False for none, or True for the one that Playground has for that name."""
    if randomizer is True:
        from .compiled.playground import own_randomizer

        if not playground_name:
            raise InputError("domain_randomization=true needs env_backend=playground; or give it module:function")
        randomizer = own_randomizer(playground_name)
    return functools.partial(_randomized, factory, randomizer) if randomizer else factory


def _randomized(factory: EnvFactory, randomizer: Any) -> Any:
    from .compiled.randomization import Randomized

    if not _pure_kind(env := factory()):
        _close_all([env])
        raise InputError("domain_randomization needs a compiled environment; randomise any other in its own reset")
    return Randomized(env, randomizer)


def clips_rewards(factory: EnvFactory) -> bool:
    """Whether training on the factory's environments should see only the sign of each reward."""
    return isinstance(factory, GameFactory | PoolFactory) and factory.clip_rewards


def is_preprocessed_game(env_id: str, backend: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether the id is an Atari game that pathrl preprocesses, and its library is installed.

    The module of a `module:Id` is not imported here, so an id that it registers counts only once it has been.
    """
    name = env_id.rpartition(":")[2]
    if not name or not kwargs.get("preprocess", True) or backend not in ("gymnasium", "envpool"):
        return False
    try:
        if backend == "envpool":
            return is_pool_game(name)
        spec = _registered_spec(name, backend)
    except InputError:
        return False
    return spec is not None and is_game(spec)


def _import_backend(backend: str) -> Any:
    return import_extra(backend, f"env_backend={backend}", backend)


def _make_registered(backend: str, spec: Any, kwargs: dict[str, Any]) -> Any:
    library = _import_backend(backend)
    try:
        # Gym's checker fails on NumPy 2, and `Spaces.check_observation` covers what matters here.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return library.make(spec, **{"disable_env_checker": True, **kwargs})
    except Exception as error:
        if isinstance(error, ImportError | library.error.DependencyNotInstalled):
            for extra in _EXTRAS:
                if str(spec.entry_point).startswith(f"{backend}.envs.{extra}."):
                    raise missing_extra(spec.id, extra) from error
        fix = f"check env_kwargs={kwargs}" if kwargs else "check that it is installed and what env_kwargs it needs"
        raise cannot_make(spec.id, error, fix) from error


def make_envs(
    factory: EnvFactory,
    num_envs: int,
    workers: int | Literal["auto"] = 0,
    time_limit: int | None = None,
    evaluating: bool = False,
    masks: InfoMasks = FIND_MASKS,
    timeout: float | None = None,
) -> "Envs | CompiledEnv":
    """`num_envs` environments, the members of the vector environment that `factory` returns, or its pure JAX one.

    `timeout` is the seconds that a call may take in a worker.
    """
    if workers not in (0, "auto") and isinstance(factory, PoolFactory):
        raise InputError(
            f"env_workers={workers} does not go with EnvPool, which has its own threads; "
            "set env_workers=0, and env_kwargs.num_threads to choose how many"
        )
    if workers and workers != "auto":
        from .host.workers.group import start_workers

        build = functools.partial(_serial_envs, factory, time_limit, masks)
        return start_workers(build, num_envs, min(workers, num_envs), timeout)
    (first,) = _make_instances(factory, 1)
    if _pure_kind(first):
        return _compiled(first, time_limit, masks)
    if isinstance(factory, PoolFactory):
        return EnvPoolEnvs(first, num_envs, time_limit, evaluating, factory.fire_steps)
    if is_pool(first):
        return EnvPoolEnvs(first, None, time_limit, evaluating)
    if is_vector_env(first):
        try:
            return GymnasiumVectorEnvs(first, time_limit, masks)
        except InputError:
            _close_all([first])
            raise
    instances = _make_instances(factory, num_envs, first)
    if workers and num_envs > 1 and usable_cores() > 1:
        from .host.workers.auto import AutoEnvs

        return AutoEnvs(factory, instances, time_limit, masks, timeout)
    return SerialEnvs(instances, time_limit, masks)


def same_instance(some: Any, others: Any) -> bool:
    """Whether two `Envs` have a bare environment in common, as when a factory returns one that already exists."""
    bare = [{id(wrapper_chain(env)[0]) for env in getattr(envs, "instances", ())} for envs in (some, others)]
    return bool(bare[0] & bare[1])


def _make_instances(factory: EnvFactory, count: int, *made: Any) -> list[Any]:
    """`count` environments, beginning with those already `made`. If one cannot be made, the others are closed."""
    envs = list(made)
    try:
        while len(envs) < count:
            envs.append(factory())
    except BaseException as error:
        _close_all(envs)
        if isinstance(error, CannotMakeEnv):
            fault = error
        elif isinstance(error, Exception) and not isinstance(error, InputError | RunError):
            fault = cannot_make("the environment", error, "check env_fn and env_kwargs")
        else:
            raise
        raise (fault.beside_another() if envs else fault) from fault.__cause__
    return envs


def _close_all(envs: list[Any]) -> None:
    for env in envs:
        with contextlib.suppress(Exception):  # the first failure is the one to report
            env.close()


def _serial_envs(factory: EnvFactory, time_limit: int | None, masks: InfoMasks, numbers: range) -> SerialEnvs:
    envs = _make_instances(factory, len(numbers))
    if is_vector_env(envs[0]) or _pure_kind(envs[0]):
        raise InputError("a vector or compiled environment cannot be split over workers; set env_workers=0")
    return SerialEnvs(envs, time_limit, masks, numbers.start)


def _pure_kind(env: Any) -> str | None:
    """Told by its classes' modules and its attributes, so that no library need be imported."""
    while isinstance(env, tuple) and len(env) == 2:  # with gymnax's parameters, or a randomiser
        env = env[0]
    if "MjxEnv" in class_names(env):
        return "playground"
    if hasattr(type(env), "step_env") or "GymnaxWrapper" in class_names(env):
        return "gymnax"
    if any(kind.__module__ == "brax.envs.base" for kind in type(env).__mro__):
        return "brax"
    return "own" if "PureEnv" in class_names(env) else None


def _compiled(env: Any, time_limit: int | None, masks: InfoMasks) -> "CompiledEnv":
    from .compiled.brax import from_brax
    from .compiled.gymnax import from_gymnax
    from .compiled.playground import as_brax
    from .compiled.pure import CompiledEnv
    from .compiled.randomization import Randomized, randomized

    env, randomizer = env if isinstance(env, Randomized) else (env, None)
    if (kind := _pure_kind(env)) == "gymnax":
        env, params = env if isinstance(env, tuple) else (env, None)
        env = from_gymnax(env, params, time_limit)
    if kind in ("brax", "playground"):
        env = from_brax(env if kind == "brax" else as_brax(env), time_limit, randomizer)
    elif randomizer:
        env = randomized(env, randomizer.load(), randomizer)
    return CompiledEnv(env, time_limit, masks.present is not False)


def adopt(env: Any, time_limit: int | None = None, masks: InfoMasks = NO_MASKS) -> Envs:
    """`Envs` over a live environment, single or vector."""
    if _pure_kind(env):
        raise InputError("a pure JAX environment needs the compiled driver; pass its factory to pathrl.train")
    if is_pool(env):
        return EnvPoolEnvs(env, time_limit=time_limit)
    if not is_vector_env(env):
        return SerialEnvs([env], time_limit, masks)
    return GymnasiumVectorEnvs(env, time_limit, masks)
