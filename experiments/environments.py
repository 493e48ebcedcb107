"""The environments that a config names."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any

from ..configs._schema import Config, RunSettings, own_network, require_consistent
from ..envs.base import Envs, InfoMasks
from ..envs.clipping import ClippedRewards
from ..envs.envpool_ids import PoolFactory
from ..envs.make import EnvFactory, clips_rewards, factory_for_id, make_envs
from ..envs.on_host import CompiledOnHost
from ..envs.pure import CompiledEnv
from ..utils.errors import InputError
from ..utils.imports import import_reference, reference_to
from ..utils.seeding import Stream, stream_seeds


class ConfiguredEnvs:
    """Makes training and evaluation environments. `env_fn`, if given, stands in for what the config names.

    Attributes:
        masked: whether the environments have action masks; None until the first one that is made has shown it.
    """

    def __init__(self, config: RunSettings, env_fn: EnvFactory | None = None) -> None:
        self._config, self._time_limit = config, config.max_episode_steps
        self.masked: bool | None = None if config.action_masks else False
        if isinstance(config, Config):
            require_consistent(config)
        if env_fn is None and config.env and config.env_fn:
            raise InputError(f"both env={config.env} and env_fn={config.env_fn} are set; keep one of them")
        if env_fn is None and config.env_fn:
            env_fn = import_reference(config.env_fn)
        self._factory: EnvFactory | None = None
        if env_fn is not None:
            _require_factory(env_fn, config.env_kwargs)
            self._factory = functools.partial(env_fn, **config.env_kwargs)
        elif config.env:
            self._factory = factory_for_id(config.env, config.env_backend, config.env_kwargs, self._time_limit)
        elif config.total_steps or not config.dataset:  # only offline training can do without one
            raise _no_environment()

    @property
    def named(self) -> bool:
        return self._factory is not None

    @property
    def evaluation_factory(self) -> EnvFactory:
        """Makes one environment as evaluation plays it."""
        if self._factory is None:
            raise _no_environment()
        return self._factory

    def for_training(self, num_envs: int | None = None) -> Envs | CompiledEnv:
        factory, count = self.evaluation_factory, num_envs or self._config.num_envs
        seeds = stream_seeds(self._config.seed, Stream.TRAIN_ENVS, count)
        envs = self._make(count, self._config.env_workers, seeds, evaluating=False)
        return ClippedRewards(envs) if clips_rewards(factory) and not isinstance(envs, CompiledEnv) else envs

    def for_evaluation(self) -> Envs | CompiledEnv:
        """Only as many environments as run in parallel: each is stepped until the slowest episode ends."""
        num_envs, episodes = self._config.num_envs, self._config.eval_episodes
        workers = min(self._config.env_workers, num_envs, episodes)
        width = max(workers, 1)
        if isinstance(self._factory, PoolFactory):
            width = math.ceil(episodes / math.ceil(episodes / num_envs))  # the narrowest that adds no round
        return self.for_playing(width, workers)

    def for_playing(self, width: int, workers: int) -> Envs | CompiledEnv:
        """Environments as evaluation plays them."""
        return self._make(width, workers, stream_seeds(self._config.seed, Stream.EVAL_ENVS, width), evaluating=True)

    def _make(self, count: int, workers: int, first_seeds: list[int], evaluating: bool) -> Envs | CompiledEnv:
        masks, timeout = InfoMasks(self.masked, first_seeds), self._config.env_timeout
        envs = make_envs(self.evaluation_factory, count, workers, self._time_limit, evaluating, masks, timeout)
        self.masked = envs.spaces.masked and self._config.action_masks
        return envs


def on_host(envs: Envs | CompiledEnv, num_envs: int) -> Envs:
    """Environments that Python can step: `num_envs` copies of a compiled one, and any others as they are."""
    return CompiledOnHost(envs, num_envs) if isinstance(envs, CompiledEnv) else envs


def stored_environments(
    values: Mapping[str, Any], env: str | None, env_fn: EnvFactory | None, trust: bool
) -> tuple[RunSettings, ConfiguredEnvs]:
    """From settings that were read from a file or a server, in which `env` or `env_fn` may replace the environment.

    A module that the settings name is imported only with `trust`. `env_kwargs` stay only with the constructor that
    they were for.
    """
    config = RunSettings(**{f.name: values[f.name] for f in dataclasses.fields(RunSettings) if f.name in values})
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
    return config, ConfiguredEnvs(config, env_fn)


def naming_factory(config: Config, env_fn: EnvFactory | None) -> tuple[Config, tuple[str, ...]]:
    """`config` as its run records it, and the keys in which a run to be resumed may differ."""
    if not isinstance(config, Config):
        raise InputError(f"config={config!r} is not a Config; pass the result of pathrl.load_config(...)")
    # Passing a factory or a network again names it again, whatever it is now called.
    ignored = ("agent.network",) if (network := own_network(config)) and network.pair else ()
    if env_fn is None:
        return config, ignored
    return dataclasses.replace(config, env="", env_fn=reference_to(env_fn)), (*ignored, "env_fn")


def _no_environment() -> InputError:
    return InputError("this config names no environment; add one, as in --config.env=CartPole-v1")


def _require_factory(env_fn: object, kwargs: dict[str, Any]) -> None:
    if not callable(env_fn):
        raise InputError(f"env_fn={env_fn} is not a function; pass one that makes a new environment on each call")
    try:
        inspect.signature(env_fn).bind(**kwargs)
    except TypeError as error:
        raise InputError(f"env_fn cannot be called with env_kwargs={kwargs} ({error}); make them match") from None
    except ValueError:
        pass  # a compiled function has no signature to check
