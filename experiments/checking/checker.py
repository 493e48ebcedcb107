"""Runs the trials on a config's environment, and puts what they show into words."""

import contextlib
import functools
import math
import statistics
import warnings
from collections.abc import Iterator
from typing import Any

from ...configs import Config
from ...envs.base import NO_MASKS, Envs, InfoMasks
from ...envs.compiled.on_host import CompiledOnHost
from ...envs.compiled.pure import CompiledEnv
from ...envs.faults import env_fault
from ...envs.host.action_history import MAX_REPLAYED_STEPS
from ...envs.host.envpool_ids import PoolFactory
from ...envs.host.gymnasium_vector import GymnasiumVectorEnvs
from ...envs.host.serial import SerialEnvs
from ...envs.make import EnvFactory, make_envs
from ...envs.monitoring.log_use import NO_LOGS, with_log_use
from ...replay.stores.base import Site
from ...trainers.drivers.evaluation import LEAST_CUT
from ...trainers.drivers.host.driver import site_of
from ...utils.errors import InputError, RunError
from ...utils.seeding import Stream, stream_seeds
from ...utils.settings import real_number
from ...utils.system.resources import usable_memory
from ..run.environments import ConfiguredEnvs, naming_factories
from .findings import Findings
from .memory import estimate_memory
from .trials import Trial, check_instances, compiled_speed, host_speed, play, resumes_exactly, seeded_difference
from .values import RawReturns

__all__ = ["check"]

_PLAYS = 4  # the first trial, two repeats of it, and the timing


def check(
    config: Config, env_fn: EnvFactory | None = None, *, eval_env_fn: EnvFactory | None = None, seconds: float = 4
) -> dict[str, Any]:
    """Tries the config's environment with random actions. It writes and trains nothing.

    Args:
        config: as for `train`.
        env_fn, eval_env_fn: as for `train`.
        seconds: about how long to play.

    Returns:
        `ok` (False if something would break or spoil a run) and `findings`, each with a `level` ("ok", "warning" or
        "problem"), a `topic` and a `message`. `masked`, `exact_resume`, `steps_per_second` and `memory_bytes` are None
        if the environment failed before they were known.

    Raises:
        InputError: a setting is wrong, or the algorithm cannot work with these spaces.
    """
    config, seconds = naming_factories(config, env_fn, eval_env_fn)[0], real_number("seconds", seconds, above=0)
    environments = ConfiguredEnvs(config, env_fn, eval_env_fn)
    factory = environments.training_factory
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        if not isinstance(factory, PoolFactory):
            factory = functools.partial(_without_logs, factory)
        checker = _Checker(config, environments, factory, seconds / _PLAYS)
        checker.run()
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            checker.findings.add("warning", "notices", " ".join(str(warning.message).split()))
    findings = checker.findings.listed()
    sound = all(found.level != "problem" for found in findings)
    return {"ok": sound, **checker.facts, "findings": [found._asdict() for found in findings]}


def _without_logs(factory: EnvFactory) -> Any:
    try:
        return with_log_use(NO_LOGS, factory)
    except Exception as error:
        raise env_fault(error, "while the environment was being made")  # noqa: B904 (it has its cause)


class _Checker:
    """Each trial has new environments, made after the last were closed: a simulator may allow only one at a time."""

    def __init__(self, config: Config, environments: ConfiguredEnvs, factory: EnvFactory, seconds: float) -> None:
        self._environments = environments
        self._config, self._factory, self._seconds = config, factory, seconds
        self.findings = Findings()
        self.facts: dict[str, Any] = dict.fromkeys(["masked", "exact_resume", "steps_per_second", "memory_bytes"])
        self._pure: CompiledOnHost | None = None

    def run(self) -> None:
        config = self._config
        try:
            # Nothing is reset yet, so an InputError here is about the config, and a later one about the environment.
            declared = make_envs(self._factory, 1, 0, config.max_episode_steps, masks=NO_MASKS)
        except RunError as error:
            self.findings.add("problem", "failure", str(error))
            return
        declared.close()
        algorithm = config.agent.build(declared.spaces)
        if getattr(config.agent, "hindsight", False):
            site = Site(declared.spaces, 1, None, config.agent, instance=lambda: self._environments.instance(declared))
            algorithm.store_at(site).on_host(site)  # which refuses an environment without goals
        self._declared = declared
        if config.fixed_workers and not isinstance(declared, SerialEnvs):
            make_envs(self._factory, 1, config.fixed_workers).close()  # which refuses it
        try:
            self._try_out()
        except (InputError, RunError) as error:
            self.findings.add("problem", "failure", str(error))

    def _try_out(self) -> None:
        config = self._config
        if config.fixed_workers:  # first, since only a worker can be given up on when it hangs
            self._check_whole_run()
        if isinstance(self._declared, CompiledEnv):
            self._compiled = self._make(1)
            self._pure = CompiledOnHost(self._compiled, 1)
        trial, limit = self._first_trial(), config.max_episode_steps
        if not trial.crosses_episodes and isinstance(self._declared, SerialEnvs):
            limit = max(trial.steps // 3, 1)  # to have an episode end in the time there is
            with self._one(limit) as envs:
                trial = play(envs, trial.seeds, self._seconds, self.findings, self._info_masks)
        self._check_repeats(trial, limit)
        if not check_instances(config, self._environments, self._seconds / 2, self.findings):
            return
        if not config.fixed_workers:
            self._check_whole_run()

    def _make(self, count: int, workers: int = 0, limit: int | None = None) -> Any:
        config = self._config
        masks = InfoMasks(None if config.action_masks else False, self._seeds(count))
        limit = limit or config.max_episode_steps
        return make_envs(self._factory, count, workers, limit, masks=masks, timeout=config.env_timeout)

    def _seeds(self, count: int) -> list[int]:
        return stream_seeds(self._config.seed, Stream.TRAIN_ENVS, count)

    @contextlib.contextmanager
    def _one(self, limit: int | None = None) -> Iterator[Envs]:
        with contextlib.closing(self._pure or self._make(1, limit=limit)) as envs:
            yield envs

    def _first_trial(self) -> Trial:
        findings = self.findings
        with self._one() as envs:
            self.facts["masked"] = masked = envs.spaces.masked
            self._info_masks = masked and not self._declared.spaces.masked
            if isinstance(envs, SerialEnvs):
                RawReturns(envs.members[0], findings, not masked, self._config.action_masks)
            trial = play(envs, self._seeds(envs.num_envs), self._seconds, findings, self._info_masks)
        findings.all_clear("observations", f"finite and inside their space for {trial.steps:,} steps")
        findings.all_clear("rewards", "finite")
        if isinstance(envs, SerialEnvs):
            findings.all_clear("returns", "step gives the types that its spaces promise")
        source = "info" if self._info_masks else "the observation"
        findings.all_clear("masks", f"found in {source}, and each allowed an action" if masked else "none found")
        self._check_episodes(envs, trial)
        return trial

    def _check_episodes(self, envs: Envs, trial: Trial) -> None:
        seen = f"no episode of random actions ended in {trial.steps:,} steps"
        if trial.lengths:
            length, total = statistics.fmean(trial.lengths), sum(trial.returns) / len(trial.returns)
            seen = f"{len(trial.lengths):,} episodes of random actions averaged {length:.4g} steps, return {total:.4g}"
        if envs.time_limit is not None:
            self.findings.add("ok", "time limit", f"{envs.time_limit:,} steps; {seen}")
            return
        algorithm, site = self._config.agent.build(envs.spaces), site_of(self._config.agent, envs, 0)
        starved = algorithm.store_at(site).on_host(site).round_length is None and not trial.lengths
        risk = f"an endless evaluation episode is cut only at {LEAST_CUT:,} steps or more"
        risk = "this algorithm learns only from episodes that end" if starved else risk
        fix = "wrap each member in TimeLimit" if isinstance(envs, GymnasiumVectorEnvs) else "set max_episode_steps"
        self.findings.add(
            "problem" if starved else "warning", "time limit", f"none is declared, and {risk} ({seen}); {fix}"
        )

    def _check_repeats(self, trial: Trial, limit: int | None) -> None:
        add, fix = self.findings.add, "call super().reset(seed=seed), and draw every random number from self.np_random"
        with self._one(limit) as envs:
            differs = seeded_difference(envs, trial)
        if differs is None:
            add("ok", "seeding", "the same seed and actions give the same episodes")
        else:
            when = f"results at step {differs}" if differs else "first observations"
            add("warning", "seeding", f"the same seed and actions give other {when}, so no run can be repeated; {fix}")
        with self._one(limit) as envs:
            self.facts["exact_resume"] = exact = resumes_exactly(envs, trial)
        if not exact:
            effect = "a restored environment goes on differently, so a resumed run will not match an unbroken one"
            add("warning", "resume", f"{effect}; have reset depend on nothing but self.np_random")
        elif isinstance(envs, GymnasiumVectorEnvs) and self._config.total_steps > MAX_REPLAYED_STEPS:
            self.facts["exact_resume"] = False
            reach = f"a vector environment is restored exactly only in a run's first {MAX_REPLAYED_STEPS:,} steps"
            add("warning", "resume", f"{reach}; have the factory return a single one, and set num_envs")
        else:
            tried = "across an episode's end" if trial.crosses_episodes else "in the first episode; none ended in time"
            add("ok", "resume", f"a snapshot was restored exactly, {tried}")

    def _check_whole_run(self) -> None:
        """Speed and memory, with as many environments and workers as the run has."""
        config = self._config
        with contextlib.closing(
            self._compiled if self._pure else self._make(config.num_envs, config.fixed_workers)
        ) as envs:
            if isinstance(envs, CompiledEnv):
                speed = compiled_speed(envs, config.num_envs, config.seed, self._seconds)
            else:
                speed = host_speed(envs, self._seeds(envs.num_envs), self._seconds)
        self.facts["steps_per_second"] = round(speed, 1)
        alone = f"{config.total_steps:,} steps take {_duration(config.total_steps / speed)} before any learning"
        self.findings.add("ok", "speed", f"{speed:,.{0 if speed > 100 else 1}f} steps a second, so {alone}")
        self._check_memory(envs)

    def _check_memory(self, envs: Envs | CompiledEnv) -> None:
        memory = estimate_memory(self._config, self._config.agent.build(envs.spaces), envs)
        self.facts["memory_bytes"] = {**memory._asdict(), "total": (total := sum(memory))}
        parts = ", ".join(f"{name} {_size(size)}" for name, size in memory._asdict().items())
        needs = f"about {_size(total)} ({parts}){', besides the dataset' if self._config.dataset else ''}"
        if total - memory.program > (free := usable_memory()):
            fix = "choose a smaller buffer, rollout or observation"
            self.findings.add("problem", "memory", f"{needs}, and only {_size(free)} is free; {fix}")
        else:
            self.findings.add("ok", "memory", f"{needs}; {_size(free)} is free")


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 120 else ("seconds", 1)
    return f"{seconds / length:,.1f} {unit}"
