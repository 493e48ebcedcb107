"""Makes the training and evaluation environments that a config names."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...configs._schema import Config, RunSettings, require_consistent, with_nested
from ...envs.base import Envs, InfoMasks
from ...envs.compiled.on_host import CompiledOnHost
from ...envs.compiled.pure import CompiledEnv
from ...envs.host.envpool_ids import PoolFactory
from ...envs.host.reward_clipping import ClippedRewards
from ...envs.make import (
    EnvFactory,
    clips_rewards,
    factory_for_id,
    make_envs,
    users_constructor,
    with_randomization,
    with_stacked_frames,
)
from ...envs.monitoring.log_use import NO_LOGS, SAVED_POLICY, LogUse, with_log_use
from ...envs.spaces.base import Spaces
from ...utils.errors import InputError
from ...utils.seeding import Stream, stream_seeds
from ...utils.system.imports import import_reference, reference_to


class _Source(NamedTuple):
    """`code` is the function or class behind the factory; None for an id of one of the libraries."""

    factory: EnvFactory
    code: Any

    @classmethod
    def of(cls, config: RunSettings, env_fn: EnvFactory | None, inherited: Collection[str] = ()) -> "_Source | None":
        """Of the `env_kwargs`, those that are `inherited` are left out if the constructor does not take them."""
        if env_fn is None and config.env and config.env_fn:
            raise InputError(f"both env={config.env} and env_fn={config.env_fn} are set; keep one of them")
        if env_fn is None and config.env_fn:
            env_fn = import_reference(config.env_fn)
        if env_fn is not None:
            _require_factory(env_fn, kwargs := _taken_by(env_fn, config.env_kwargs, inherited))
            return cls(_wrapped(functools.partial(env_fn, **kwargs), config), env_fn)
        if not config.env:
            return None
        constructor, is_users = users_constructor(config.env, config.env_backend)
        kwargs = _taken_by(constructor, config.env_kwargs, inherited) if inherited else config.env_kwargs
        factory = factory_for_id(config.env, config.env_backend, kwargs, config.max_episode_steps)
        return cls(_wrapped(factory, config), constructor if is_users else None)


def _wrapped(factory: EnvFactory, config: RunSettings) -> EnvFactory:
    name = config.env.rpartition(":")[2] * (config.env_backend == "playground")
    return with_randomization(with_stacked_frames(factory, config.env_frame_stack), config.domain_randomization, name)


class ConfiguredEnvs:
    """Makes training and evaluation environments. The two functions, if given, stand in for what the config names.

    Attributes:
        masked: whether the environments have action masks; None until the first one that is made has shown it.
    """

    def __init__(
        self,
        config: RunSettings,
        env_fn: EnvFactory | None = None,
        eval_env_fn: EnvFactory | None = None,
        inherited: Collection[str] = (),
    ) -> None:
        self._config = config
        self.masked: bool | None = None if config.action_masks else False
        if isinstance(config, Config):
            require_consistent(config)
        self._training = self._evaluation = _Source.of(config, env_fn, inherited)
        if self._training is None and (config.total_steps or not config.dataset):  # offline training needs none
            raise _no_environment()
        if config.has_eval_env:
            settings, inherited = _for_evaluation(config)
            own_fn = eval_env_fn if config.eval_env or config.eval_env_fn else env_fn
            self._evaluation = _Source.of(settings, own_fn, inherited)

    @property
    def named(self) -> bool:
        return self._training is not None

    @property
    def users_code(self) -> list[Any]:
        """Training's function or class, and evaluation's if it is another. None stands for a library's id."""
        codes = [source and source.code for source in (self._training, self._evaluation)]
        return codes if self._config.eval_env or self._config.eval_env_fn else codes[:1]

    @property
    def training_factory(self) -> EnvFactory:
        return _required(self._training).factory

    @property
    def evaluation_factory(self) -> EnvFactory:
        return _required(self._evaluation).factory

    def for_training(
        self, num_envs: int | None = None, logs: LogUse | None = None, spare_cores: bool = False
    ) -> Envs | CompiledEnv:
        """`logs` tells any `Monitor` among them what they are for. Only with `spare_cores` may `auto` start workers."""
        source, count = _required(self._training), num_envs or self._config.num_envs
        seeds = stream_seeds(self._config.seed, Stream.TRAIN_ENVS, count)
        workers = self._config.env_workers if spare_cores else self._config.fixed_workers
        envs = self._make(source, logs, count, workers, seeds, evaluating=False)
        return ClippedRewards(envs) if clips_rewards(source.factory) and not isinstance(envs, CompiledEnv) else envs

    def instance(self, envs: Any = None) -> Any:
        """One of the training `envs`, or where those are in other processes, one more. None if there are none."""
        if self._training is None or hasattr(envs, "instances"):
            return getattr(envs, "instances", [None])[0]
        with contextlib.closing(self._make(self._training, NO_LOGS, 1, 0, [0], evaluating=False)) as spare:
            return getattr(spare, "instances", [spare])[0]

    def for_evaluation(self, logs: LogUse = SAVED_POLICY) -> Envs | CompiledEnv:
        """Only as many environments as run in parallel: each is stepped until the slowest episode ends."""
        num_envs, episodes = self._config.num_envs, self._config.eval_episodes
        workers = min(self._config.fixed_workers, num_envs, episodes)
        width = max(workers, 1)
        if isinstance(self.evaluation_factory, PoolFactory):
            width = math.ceil(episodes / math.ceil(episodes / num_envs))  # the narrowest that adds no round
        return self.for_playing(width, workers, logs)

    def for_playing(self, width: int, workers: int, logs: LogUse = SAVED_POLICY) -> Envs | CompiledEnv:
        """Environments as evaluation plays them."""
        seeds = stream_seeds(self._config.seed, Stream.EVAL_ENVS, width)
        return self._make(_required(self._evaluation), logs, width, workers, seeds, evaluating=True)

    def _make(
        self, source: _Source, logs: LogUse | None, count: int, workers: Any, first_seeds: list[int], evaluating: bool
    ) -> Envs | CompiledEnv:
        config, masks = self._config, InfoMasks(self.masked, first_seeds)
        factory = source.factory if source.code is None else functools.partial(with_log_use, logs, source.factory)
        envs = make_envs(factory, count, workers, config.max_episode_steps, evaluating, masks, config.env_timeout)
        self.masked = envs.spaces.masked and config.action_masks
        return envs


def on_host(envs: Envs | CompiledEnv, num_envs: int) -> Envs:
    """Environments that Python can step: `num_envs` copies of a compiled one, and any others as they are."""
    return CompiledOnHost(envs, num_envs) if isinstance(envs, CompiledEnv) else envs


def require_playable(trained: Spaces, played: Spaces) -> None:
    """An evaluation environment may differ from training's only in its observations' bounds and dtypes."""
    if not trained.alike(played) or trained._replace(observation=()) != played._replace(observation=()):
        raise InputError(
            f"the policy is for {trained}, not {played}; give it the wrappers that change training's spaces"
        )


def _for_evaluation(config: RunSettings) -> tuple[RunSettings, set[str]]:
    """`config` with evaluation's environment in place of training's, and the `env_kwargs` that come from training."""
    own = config.eval_env_kwargs
    kwargs = {} if own == {} else _merged(config.env_kwargs, own or {})
    names: dict[str, Any] = {}
    if config.eval_env or config.eval_env_fn:
        if config.eval_env and config.eval_env_fn:
            raise InputError(f"both eval_env={config.eval_env} and eval_env_fn={config.eval_env_fn} are set; keep one")
        names = {"env": config.eval_env, "env_fn": config.eval_env_fn}
    settings = dataclasses.replace(
        config,
        **names,
        env_kwargs=kwargs,
        eval_env="",
        eval_env_fn=None,
        eval_env_kwargs=None,
        domain_randomization=False,
    )
    return settings, kwargs.keys() - (own or {}).keys() if names else set()


def _merged(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: x for key, x in changes.items() if isinstance(x, dict) and isinstance(values.get(key), dict)}
    return {**values, **changes} | {key: _merged(values[key], x) for key, x in nested.items()}


def stored_environments(
    values: Mapping[str, Any],
    env: str | None,
    env_fn: EnvFactory | None,
    trust: bool,
    env_kwargs: Mapping[str, Any] | None = None,
) -> tuple[RunSettings, ConfiguredEnvs]:
    """Evaluation's, from settings that were read from a file or a server. `env` or `env_fn` may replace it.

    A module that the settings name is imported only with `trust`. Their `env_kwargs` stay only with the constructor
    that they were for, and those given here go on top.
    """
    config = RunSettings(**{f.name: values[f.name] for f in dataclasses.fields(RunSettings) if f.name in values})
    config, inherited = _for_evaluation(dataclasses.replace(config, eval_on_train_env=False))
    named = config.env_fn or config.env
    if env and env_fn is not None:
        raise InputError(f"both env={env} and env_fn are given; keep one of them")
    if env:
        kwargs = config.env_kwargs if named in ("", env) else {}
        config = dataclasses.replace(config, env=env, env_fn=None, env_kwargs=kwargs)
    elif env_fn is not None:
        config = config if config.env_fn else dataclasses.replace(config, env_kwargs={})
    elif not named:
        raise InputError(
            "this run learned from data alone and has no environment; name one, as in --env=CartPole-v1 "
            "(env= or env_fn= from Python)"
        )
    elif ":" in named and not trust:
        raise InputError(
            f"this run's environment {named!r} needs a module to be imported, which runs its code; "
            "if you trust the run, add --trust (trust=True from Python)"
        )
    config = dataclasses.replace(config, env_kwargs=with_nested(config.env_kwargs, env_kwargs or {}))
    return config, ConfiguredEnvs(config, env_fn, inherited=inherited - {*(env_kwargs or ())})


def naming_factories(
    config: Config, env_fn: EnvFactory | None, eval_env_fn: EnvFactory | None = None
) -> tuple[Config, tuple[str, ...]]:
    """`config` as its run records it, and the keys in which a run to be resumed may differ."""
    if not isinstance(config, Config):
        raise InputError(f"config={config!r} is not a Config; pass the result of pathrl.load_config(...)")
    ignored = []  # passing a factory again names it again, whatever it is now called
    for key, function in {"env": env_fn, "eval_env": eval_env_fn}.items():
        if function is not None:
            names: dict[str, Any] = {key: "", f"{key}_fn": reference_to(function)}
            config = dataclasses.replace(config, **names)
            ignored.append(f"{key}_fn")
    return config, tuple(ignored)


def _required(source: _Source | None) -> _Source:
    if source is None:
        raise _no_environment()
    return source


def _no_environment() -> InputError:
    return InputError("this config names no environment; add one, as in --config.env=CartPole-v1")


def _taken_by(constructor: Any, kwargs: dict[str, Any], optional: Collection[str]) -> dict[str, Any]:
    def takes(name: str) -> bool:
        try:
            inspect.signature(constructor).bind_partial(**{name: None})
        except TypeError:
            return not callable(constructor)
        except ValueError:
            pass  # a compiled function has no signature to check
        return True

    return {name: value for name, value in kwargs.items() if name not in optional or takes(name)}


def _require_factory(env_fn: object, kwargs: dict[str, Any]) -> None:
    if not callable(env_fn):
        raise InputError(f"env_fn={env_fn} is not a function; pass one that makes a new environment on each call")
    try:
        inspect.signature(env_fn).bind(**kwargs)
    except TypeError as error:
        raise InputError(f"env_fn cannot be called with env_kwargs={kwargs} ({error}); make them match") from None
    except ValueError:
        pass  # a compiled function has no signature to check
