"""Runs any `Algorithm` on environments that Python steps."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from ..envs.base import Envs
from ..replay.collector import Act, Collector, RolloutCollector
from ..replay.path_collector import PathCollector
from ..utils.errors import InputError, RunError
from ..utils.pytrees import named_leaves
from ..utils.seeding import BLANK_KEY, Stream, stream_key
from ..utils.trees import Tree, all_finite
from .algorithm import AgentConfig, Algorithm, Progress, Rollouts
from .compilation import acts_with_numpy, choose_devices, compile_in_background, device_for_host
from .driver import Advance, Goal, Row, diverged, saved_learner
from .evaluation import episode_metrics, run_episodes
from .numpy_actor import numpy_actor
from .policy import PolicyParams, TrainedPolicy


class HostPrograms:
    """An algorithm's functions, compiled once for fixed shapes. They serve any seed and any traced values."""

    def __init__(self, config: AgentConfig, algorithm: Algorithm, collector: Collector, device: str) -> None:
        key, init, envs = BLANK_KEY, jax.jit(algorithm.init), collector.envs
        state = init.eval_shape(config, key)
        self.device = choose_devices(device_for_host(device, algorithm.policy))[0]
        with jax.default_device(self.device):
            config = jax.device_put(config, self.device)
            self.init = compile_in_background(init.lower(config, key), self.device, "least")
            progress = Progress(np.int32(0), np.float32(0))
            self.update = self._compile(algorithm.update, config, state, collector.blank_batch(), progress)
            self.act = None
            if not acts_with_numpy(self.device):
                noise = algorithm.policy.distribution.draw_noise(np.random.default_rng(0), (envs.num_envs,))
                self.act = self._compile(algorithm.act, state, envs.observations, noise).result()

    def _compile(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return compile_in_background(jax.jit(function).lower(*arguments), self.device)


class HostDriver:
    """Alternates `collect` and `learn`. `programs` may come from a driver with the same static settings."""

    def __init__(
        self,
        config: AgentConfig,
        envs: Envs,
        seed: int,
        device: str = "auto",
        boundary: int = 1,
        programs: HostPrograms | None = None,
    ) -> None:
        self.algorithm = config.build(envs.spaces)
        self.collector = make_collector(self.algorithm, envs, seed, boundary)
        self.updates = 0
        self._envs, self._compile_started = envs, time.perf_counter()
        self.programs = programs or HostPrograms(config, self.algorithm, self.collector, device)
        self._config = jax.device_put(config, self.programs.device)
        state = self.programs.init.result()(self._config, stream_key(seed, Stream.LEARNER))
        self._adopt(state, jax.tree.map(np.asarray, state))

    def finish_compiling(self) -> float:
        self.programs.update.result()
        return time.perf_counter() - self._compile_started

    @property
    def steps(self) -> int:
        return self.collector.steps

    @property
    def policy(self) -> TrainedPolicy:
        """A frozen copy of the current policy."""
        return TrainedPolicy(self.algorithm.policy, self._policy_params)

    def collect(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Steps the environments until there is enough for an update (True) or `should_stop()` (False)."""
        return self.collector.collect(self._actor(), should_stop)

    def learn(self, fraction: float = 0.0) -> dict[str, float]:
        """Makes one update, `fraction` of the way through the schedules, and returns its metrics."""
        batch, new_steps = self.collector.take_batch()
        progress = Progress(np.int32(new_steps), np.float32(fraction))
        state, device_metrics, _ = self.programs.update.result()(self._config, self.state, batch, progress)
        metrics = {name: np.asarray(value).item() for name, value in device_metrics.items()}
        on_host = jax.tree.map(np.asarray, state)
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not all(map(all_finite, jax.tree.leaves(on_host))):
            raise diverged(self.updates + 1, self.steps, broken)
        self._adopt(state, on_host)
        self.updates += 1
        return episode_metrics("train", self.collector.take_episodes()) | metrics

    def _adopt(self, state: Any, on_host: Any) -> None:
        self.state: Any = state
        self._policy_params: PolicyParams = self.algorithm.policy_params(on_host)

    def _actor(self) -> Act:
        state, device_act = self.state, self.programs.act
        if device_act is None:
            return numpy_actor(self.algorithm.policy, self._policy_params, self._envs.num_envs)
        return lambda observations, noise: np.asarray(device_act(state, observations, noise)[0])

    def state_dict(self) -> dict[str, Tree]:
        return {
            "policy": self.policy.state_dict(),
            "learner": {name: np.asarray(leaf) for name, leaf in named_leaves(self.state).items()},
            "collector": self.collector.state_dict(),
            "step": self.steps,
            "updates": self.updates,
            "num_envs": self._envs.num_envs,
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """InputError, before any change, if `saved` is from other environments or another kind of learner."""
        if "collector" not in saved:
            raise InputError("the checkpoint is of a compiled environment; use the same one, or another directory")
        state = saved_learner(saved, self.state, self._envs.num_envs, self._envs.spaces)
        self.collector.load_state_dict(saved["collector"])
        self._adopt(jax.device_put(state, self.programs.device), state)
        self.updates = saved["updates"]


class HostTraining:
    """A `HostDriver` and its evaluation environments, as the training loop's `Driver`."""

    def __init__(self, driver: HostDriver, eval_envs: Envs, eval_episodes: int, seed: int) -> None:
        self._driver, self._evaluation = driver, (eval_envs, eval_episodes, seed)
        self.learners = [driver]

    def finish_compiling(self) -> float:
        return self._driver.finish_compiling()

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> list[Advance]:
        (goal,), driver = goals, self._driver
        if goal is None or not driver.collect(should_stop):
            return [Advance([])]
        return [Advance([(driver.steps, driver.learn(goal.start / goal.schedule_steps))])]

    def evaluate(self, should_stop: Callable[[], bool]) -> Sequence[Row | RunError] | None:
        envs, count, seed = self._evaluation
        try:
            episodes = run_episodes(envs, self._driver.policy, count, seed, should_stop)
        except RunError as error:
            return [error]
        return None if episodes is None else [episode_metrics("eval", episodes)]


def make_collector(algorithm: Algorithm, envs: Envs, seed: int, boundary: int = 1) -> Collector:
    store, draw_noise = algorithm.store(envs.num_envs, envs.time_limit), algorithm.policy.distribution.draw_noise
    if isinstance(store, Rollouts):
        return RolloutCollector(envs, draw_noise, seed, store.steps)
    return PathCollector(envs, draw_noise, seed, **store.collector_settings, boundary=boundary)
