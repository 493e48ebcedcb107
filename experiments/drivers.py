"""The right driver for a config's environment."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..configs import Config
from ..envs.absent import AbsentEnvs
from ..envs.base import Envs
from ..envs.pure import CompiledEnv
from ..replay.logged_paths import LoggedPaths
from ..trainers.compilation import choose_devices, device_for_host, enable_compilation_cache
from ..trainers.compiled_driver import CompiledDriver, CompiledPrograms
from ..trainers.compiled_training import CompiledTraining
from ..trainers.driver import Driver
from ..trainers.host_driver import HostDriver, learner_for, make_collector
from ..trainers.host_learner import HostPrograms
from ..trainers.offline import Offline, store_for_dataset
from ..trainers.placement import Placement
from ..trainers.warm_start import require_can_start
from ..utils.progress import say
from .actors.routes import Routes
from .environments import ConfiguredEnvs, on_host
from .inputs import read_dataset, starting_policy


class Needs(NamedTuple):
    """The device setting that a run ends up with and, if its environment is compiled, the memory that it takes."""

    device: str
    bytes_per_run: int | None

    @property
    def compiled(self) -> bool:
        return self.bytes_per_run is not None


class Drivers:
    """Makes drivers for configs that differ from `config` only in seed and traced values. They share programs."""

    def __init__(self, config: Config, environments: ConfiguredEnvs, routes: Routes | None = None) -> None:
        self._config, self.environments, self._routes = config, environments, routes or Routes()
        self._has_actors = self._routes.has_actors(config)
        self._training: CompiledTraining | None = None
        self._host_programs: HostPrograms | None = None
        self._compiled_programs: CompiledPrograms | None = None

    def check(self) -> Needs:
        """InputError if no run could start. Compiles nothing."""
        config = self._config
        if config.device == "gpu":
            choose_devices(config.device)
        with self._host_side() as (envs, offline):
            if envs is None:
                assert self._training is not None
                algorithm, needs = self._training.algorithm, Needs(config.device, self._training.bytes_per_run())
            else:
                collector = make_collector(algorithm := config.agent.build(envs.spaces), envs, config.seed)
                if offline is not None:
                    store_for_dataset(collector, config.algorithm)
                needs = Needs(device_for_host(config.device, algorithm.policy), None)
        if config.init_from:
            with starting_policy(config.init_from) as policy:
                require_can_start(config.agent, algorithm, policy)
        return needs

    def devices(self) -> list[Any]:
        """Those that runs on a compiled environment can be spread over."""
        return choose_devices(self._config.device)

    @contextlib.contextmanager
    def driver(self, configs: Sequence[Config], width: int = 1, announce: bool = False) -> Iterator[Driver]:
        """One config for a host environment; for a compiled one, `width` for each device to be used.

        With `announce`, it says what the dataset holds.
        """
        enable_compilation_cache()
        with self._host_side(configs[0].seed, announce) as (envs, offline), contextlib.ExitStack() as stack:
            if envs is None:
                yield self._compiled_driver(configs, width)
                return
            (config,), eval_envs = configs, None
            if self.environments.named:
                eval_envs = stack.enter_context(contextlib.closing(on_host(self.environments.for_evaluation(), 1)))
            algorithm, actors = config.agent.build(envs.spaces), None
            if self._has_actors:
                from .actors.learner import running_actors

                actors = stack.enter_context(running_actors(config, algorithm, envs, self.environments, self._routes))
            collector = actors.collector if actors else make_collector(algorithm, envs, config.seed)
            learner = learner_for(
                collector, config.agent, algorithm, config.seed, config.device, self._host_programs, offline
            )
            self._host_programs = learner.programs
            driver = HostDriver(learner, eval_envs, config.eval_episodes, config.seed)
            yield actors.driving(driver) if actors else driver

    @contextlib.contextmanager
    def _host_side(self, seed: int = 0, announce: bool = False) -> Iterator[tuple[Envs | None, Offline | None]]:
        """The training environments (None for the compiled driver), and what the dataset adds."""
        config, offline = self._config, None
        with self._host_envs() if self.environments.named else contextlib.nullcontext() as envs:
            if config.dataset:
                dataset = read_dataset(config, envs)
                paths = LoggedPaths(dataset, config.dataset_slots, config.dataset_keep_steps, seed)
                if announce:
                    say(f"read {dataset!r}")
                offline = Offline(paths, config.offline_updates)
                envs = envs or AbsentEnvs(dataset.spaces, 1, 1)
            yield envs, offline

    @contextlib.contextmanager
    def _host_envs(self) -> Iterator[Envs | None]:
        """None for the compiled driver, whose environment is made only once."""
        if self._training is None:
            envs = self.environments.for_training()
            if self._has_actors:
                envs.close()  # they were made only to be looked at
                yield AbsentEnvs(envs.spaces, getattr(envs, "num_envs", self._config.num_envs), envs.time_limit)
                return
            if not isinstance(envs, CompiledEnv) or self._config.dataset:
                with contextlib.closing(on_host(envs, self._config.num_envs)) as stepped:
                    yield stepped
                return
            started = time.perf_counter()
            self._training = CompiledTraining(self._config.agent, envs, self._config.num_envs)
            self._tracing_seconds = time.perf_counter() - started
        yield None

    def _compiled_driver(self, configs: Sequence[Config], width: int) -> Driver:
        assert self._training is not None
        started, self._tracing_seconds = time.perf_counter() - self._tracing_seconds, 0.0
        placement = Placement(tuple(self.devices()[: len(configs) // width]), width)
        if self._compiled_programs is None or self._compiled_programs.placement != placement:
            self._compiled_programs = CompiledPrograms(self._training, placement, self._config.eval_episodes)
        return CompiledDriver(self._compiled_programs, [c.agent for c in configs], [c.seed for c in configs], started)
