"""The right driver and evaluator for a config's environments."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax

from ...configs import Config
from ...envs.base import Envs, PlaceholderEnvs
from ...envs.compiled.pure import CompiledEnv
from ...envs.faults import CannotMakeEnv
from ...envs.host.curriculum import Call, call_envs, changes
from ...envs.host.envpool_ids import PoolFactory
from ...envs.host.normalizing_wrappers import require_same_wrappers, wrapper_statistics
from ...envs.host.trace import Trace, Tracing, play_trace
from ...envs.make import clips_rewards, same_instance
from ...envs.monitoring.log_use import NO_LOGS, LogUse
from ...replay.collectors.base import Collector
from ...replay.collectors.dataset import LoggedPaths
from ...replay.stores.base import OfflineDraws, Site
from ...trainers.algorithm import AgentConfig, Algorithm, as_arrays
from ...trainers.drivers.compilation import ask_for_cpu_devices, choose_devices, deterministic, device_for_host
from ...trainers.drivers.compilation_cache import enable_compilation_cache
from ...trainers.drivers.compiled.driver import CompiledDriver, CompiledPrograms
from ...trainers.drivers.compiled.evaluation import CompiledEvaluator
from ...trainers.drivers.compiled.training import CompiledTraining
from ...trainers.drivers.host.driver import HostDriver, local_collector, site_of
from ...trainers.drivers.host.learner import HostLearner
from ...trainers.drivers.host.programs import Programs
from ...trainers.drivers.offline import OfflineDriver, OfflineProgram
from ...trainers.drivers.placement import Placement
from ...trainers.drivers.protocol import Driver
from ...trainers.drivers.warm_start import require_can_start
from ...trainers.policies.trained_policy import TrainedPolicy
from ...utils.errors import InputError
from ...utils.pytrees import tree_bytes
from ...utils.seeding import BLANK_KEY
from ...utils.system.progress import say
from ..actors.routes import Routes
from .environments import ConfiguredEnvs, on_host, require_playable
from .evaluators import Evaluator, HostEvaluator
from .identity import TRACE_SECONDS, Identity
from .inputs import read_dataset, starting_policy

ONE_INSTANCE = "set eval_on_train_env=true to evaluate on training's instance, or eval_episodes=0 for no evaluation"

# For its activations and its own host environments, of which each run in a `vmap` has a set.
_OFFLINE_RUN_BYTES = 1 << 28


class Needs(NamedTuple):
    """The device setting that a run ends up with and, if all its training is compiled, the memory that it takes."""

    device: str
    bytes_per_run: int | None

    @property
    def compiled(self) -> bool:
        return self.bytes_per_run is not None


class Setup(NamedTuple):
    """All that trains and evaluates some runs. `trace()` is that of their environment, as far as it is known.

    `call_envs(place, call)` reaches the training environments of one run.
    """

    driver: Driver
    evaluator: Evaluator | None
    identity: Identity
    trace: Callable[[], Trace | None]
    call_envs: Callable[[int, Call], list[Any]]

    def finish_compiling(self) -> float:
        if isinstance(self.evaluator, CompiledEvaluator):
            self.evaluator.compiled.result()
        return self.driver.finish_compiling()


class Drivers:
    """Makes drivers for configs that differ from `config` only in seed and traced values. They share programs.

    With `spare_cores`, `env_workers=auto` may use them. A sweep has better uses for them.
    """

    def __init__(
        self,
        config: Config,
        environments: ConfiguredEnvs,
        routes: Routes | None = None,
        identity: Identity | None = None,
        spare_cores: bool = False,
    ) -> None:
        self._spare_cores = spare_cores
        self._config, self.environments, self._routes = config, environments, routes or Routes()
        self._has_actors = self._routes.has_actors(config)
        self.identity = identity or Identity(config, environments, self._has_actors)
        self._training: CompiledTraining | None = None
        self._compiled_env: CompiledEnv | None = None
        self._host_programs: Programs | None = None
        self._logged: LoggedPaths | None = None
        self._compiled_programs: CompiledPrograms | None = None
        self._compiled_evaluator: CompiledEvaluator | None = None
        self._offline_program: OfflineProgram | None = None
        if self._has_actors:
            config.refuse_unused("with actors", "domain_randomization")
        if config.devices > 1:
            ask_for_cpu_devices(config.devices)  # before an environment starts JAX
        if config.eval_on_train_env and self._has_actors:
            raise InputError("with actors this process has no training environment; set eval_on_train_env=false")

    def check(self) -> Needs:
        """InputError if no run could start. Compiles no training."""
        config = self._config
        if config.device == "gpu":
            choose_devices(config.device)
        with self._host_side(NO_LOGS) as envs, self._evaluation_envs(envs, NO_LOGS):
            if envs is None:
                assert self._training is not None
                algorithm, needs = self._training.algorithm, Needs(config.device, self._training.bytes_per_run())
            else:
                algorithm, site = config.agent.build(envs.spaces), self._site(config, envs)
                algorithm.store_at(site).on_host(site)
                needs = Needs(device_for_host(config.device, algorithm.policy), None)
                if self._stays_on_device(self._offline_draws(algorithm, site)):
                    state = jax.eval_shape(algorithm.init, as_arrays(config.agent), BLANK_KEY)
                    needs = Needs(config.device, _OFFLINE_RUN_BYTES + 8 * tree_bytes(state))
        if config.init_from:
            with starting_policy(config.init_from) as policy:
                require_can_start(config.agent, algorithm, policy)
        return needs

    def read_dataset(self) -> None:
        """For `identity`, where no driver is going to."""
        with self._host_side(NO_LOGS):
            pass

    def devices(self) -> list[Any]:
        """Those that compiled runs can be spread over."""
        return choose_devices(self._config.device)

    @contextlib.contextmanager
    def setup(
        self, configs: Sequence[Config], width: int = 1, resuming: bool = False, announce: bool = False
    ) -> Iterator[Setup]:
        """`width` configs for each device to be used, or just one unless `check` finds the training compiled.

        With `announce`, it says what the dataset holds.
        """
        enable_compilation_cache()
        logs = LogUse(configs[0].run_name, resuming)
        with (
            deterministic(self._config.deterministic),
            self._host_side(logs) as envs,
            self._evaluation_envs(envs, logs._replace(evaluation=True)) as eval_envs,
            contextlib.ExitStack() as stack,
        ):
            tracing, shared, collectors = None, eval_envs is envs, list[Collector]()
            borrowing: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
            if announce and self._logged:
                say(f"read {self._logged.dataset!r}")
            if envs is None:
                assert self._training is not None
                algorithm = self._training.algorithm
                draws = self._offline_draws(algorithm, self._training.site)
                driver, placement = self._compiled_driver(configs, width)
            else:
                config, algorithm = configs[0], configs[0].agent.build(envs.spaces)
                draws = self._offline_draws(algorithm, site := self._site(config, envs))
                collector: Collector
                if self._has_actors:
                    from ..actors.learner import running_actors

                    running = running_actors(config, algorithm, envs, site, self.environments, self._routes)
                    collector, inbox = stack.enter_context(running)
                    inbox.policy = lambda: driver.learners[0].policy
                else:
                    if self.identity.traces:
                        envs = tracing = Tracing(envs)
                    collector = local = local_collector(algorithm, envs, site)
                    borrowing = local.interrupting_episodes if shared else borrowing
                collectors = [collector]
                for other in configs[1:]:
                    own: Any = stack.enter_context(self._host_side(LogUse(other.run_name, resuming)))
                    collectors.append(local_collector(algorithm, own, self._site(other, own)))
                driver, placement = self._host_driver(configs, width, algorithm, collectors, draws)
            if draws is not None:
                if self._offline_program is None or self._offline_program.placement != placement:
                    self._offline_program = OfflineProgram(configs[0].agent, algorithm, draws, placement)
                driver = OfflineDriver(driver, self._offline_program, *_agents_and_seeds(configs))
            evaluator: Evaluator | None = None
            if isinstance(eval_envs, CompiledEnv):
                evaluator = self._evaluator_for(eval_envs, driver.learners[0].policy, placement)
            elif eval_envs is not None:
                evaluator = HostEvaluator(eval_envs, self._config.eval_episodes, borrowing)

            def trace() -> Trace | None:
                return (tracing and tracing.trace) or self.identity.trace

            def reach(place: int, call: Call) -> list[Any]:
                if shared and collectors and changes(call):
                    raise InputError(
                        f"{call['name']} would change evaluation too, which shares training's instance; give it one "
                        "of its own, or set eval_episodes=0"
                    )
                return call_envs(collectors and collectors[place].envs, call)

            yield Setup(driver, evaluator, self.identity, trace, reach)

    def _offline_draws(self, algorithm: Algorithm, site: Site) -> OfflineDraws | None:
        return algorithm.store_at(site).offline(site) if self._config.offline_updates else None

    def _stays_on_device(self, draws: OfflineDraws | None) -> bool:
        """Whether a run with host environments steps them only to evaluate, and may have others beside it."""
        config = self._config
        return draws is not None and not (config.total_steps or config.fixed_workers or config.eval_on_train_env)

    def _site(self, config: Config, envs: Envs) -> Site:
        site = site_of(config.agent, envs, config.seed, self._logged)
        return site._replace(instance=lambda: self.environments.instance(envs))

    @contextlib.contextmanager
    def _host_side(self, logs: LogUse) -> Iterator[Envs | None]:
        """The training environments. None for the compiled driver, whose environment is made only once."""
        config = self._config
        if self._training is not None:
            yield None
            return
        if not self.environments.named:
            logged = self._read_dataset(None)
            yield PlaceholderEnvs(logged.dataset.spaces, 1, 1) if logged else None
            return
        envs = self.environments.for_training(None, NO_LOGS if self._has_actors else logs, self._spare_cores)
        self._compiled_env = envs if isinstance(envs, CompiledEnv) else None
        self._wrappers = wrapper_statistics(envs)
        if self._has_actors:
            envs.close()  # they were made only to be looked at
            envs = PlaceholderEnvs(envs.spaces, getattr(envs, "num_envs", config.num_envs), envs.time_limit)
        if not isinstance(envs, CompiledEnv) or config.env_on_host:
            with contextlib.closing(on_host(envs, config.num_envs)) as stepped:
                self._read_dataset(stepped)
                yield stepped
            return
        if self.identity.traces and self.identity.trace is None:  # no step will pass through Python
            self.identity.trace = play_trace(on_host(envs, 1), TRACE_SECONDS)
        logged, started = self._read_dataset(envs), time.perf_counter()
        self._training = CompiledTraining(config.agent, envs, config.num_envs, logged)
        self._tracing_seconds = time.perf_counter() - started
        yield None

    def _read_dataset(self, envs: Envs | CompiledEnv | None) -> LoggedPaths | None:
        config = self._config
        if config.dataset and self._logged is None:
            dataset = read_dataset(config, envs)
            self.identity.record["dataset"] = dataset.fingerprint
            self._logged = LoggedPaths(dataset, config.dataset_slots, config.dataset_keep_steps)
        return self._logged

    @contextlib.contextmanager
    def _evaluation_envs(self, training: Envs | None, logs: LogUse) -> Iterator[Envs | CompiledEnv | None]:
        """They are `training` itself if the two share one instance."""
        config, environments = self._config, self.environments
        if not (config.eval_episodes and environments.named):
            yield None
        elif self._compiled_env is not None and not config.has_eval_env:
            yield self._compiled_env  # it has no state to share
        elif config.eval_on_train_env:
            if isinstance(environments.training_factory, PoolFactory) or clips_rewards(environments.training_factory):
                raise InputError(f"{config.env} is evaluated in a way of its own; set eval_on_train_env=false")
            yield training
        else:
            try:
                envs = environments.for_evaluation(logs)
            except CannotMakeEnv as error:
                fix = "" if config.has_eval_env else f"; if only one instance can exist, {ONE_INSTANCE}"
                raise InputError(f"for evaluation, {error}{fix}") from error.__cause__
            if same_instance(envs, training):
                yield training
                return
            with contextlib.closing(envs):
                require_playable((self._compiled_env or training or envs).spaces, envs.spaces)
                require_same_wrappers(self._wrappers, wrapper_statistics(envs))
                yield envs

    def _host_driver(
        self,
        configs: Sequence[Config],
        width: int,
        algorithm: Algorithm,
        collectors: Sequence[Collector],
        draws: OfflineDraws | None,
    ) -> tuple[Driver, Placement]:
        started, learners, config = time.perf_counter(), [], configs[0]
        config.refuse_unused("unless the environment is compiled and this process steps it", "devices")
        devices = self.devices()[: len(configs) // width] if (idle := self._stays_on_device(draws)) else []
        programs = self._host_programs or Programs(config.agent, algorithm, collectors[0].store, config.device)
        for config, collector in zip(configs, collectors, strict=True):
            collector.longest_episode = self._logged.longest if self._logged else 0
            learners.append(HostLearner(config.agent, programs, collector, config.seed, compile_now=not idle))
        self._host_programs = programs
        return HostDriver(learners, started), Placement(tuple(devices or [programs.device]), width)

    def _compiled_driver(self, configs: Sequence[Config], width: int) -> tuple[Driver, Placement]:
        assert self._training is not None
        started, self._tracing_seconds = time.perf_counter() - self._tracing_seconds, 0.0
        placement = Placement(tuple(self.devices()[: len(configs) // width]), width)
        if (count := self._config.devices) > 1:
            if len(found := self.devices()) < count:
                raise InputError(
                    f"devices={count} is more than the {len(found)} that JAX has; lower it, or on a CPU set "
                    f"JAX_NUM_CPU_DEVICES={count} before JAX starts"
                )
            placement = Placement(tuple(found[:count]), one_run=True)
        if self._compiled_programs is None or self._compiled_programs.placement != placement:
            self._compiled_programs = CompiledPrograms(self._training, placement)
        return CompiledDriver(self._compiled_programs, *_agents_and_seeds(configs), started), placement

    def _evaluator_for(self, env: CompiledEnv, like: TrainedPolicy, placement: Placement) -> CompiledEvaluator:
        if self._compiled_evaluator is None or self._compiled_evaluator.placement != placement:
            self._compiled_evaluator = CompiledEvaluator(env, like, self._config.eval_episodes, placement)
        return self._compiled_evaluator


def _agents_and_seeds(configs: Sequence[Config]) -> tuple[list[AgentConfig], list[int]]:
    return [config.agent for config in configs], [config.seed for config in configs]
