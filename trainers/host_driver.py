"""Runs any `Algorithm` on environments that Python steps."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..envs.base import Envs
from ..replay.collector import BatchCollector, Collector, RolloutCollector
from ..replay.path_collector import PathCollector
from ..replay.transition_collector import TransitionCollector
from ..replay.transition_ring import ReplayBuffer
from ..utils.errors import RunError
from .algorithm import AgentConfig, Algorithm, Paths, Progress, Rollouts
from .driver import Advance, Goal, Row, checked_metrics
from .evaluation import episode_metrics, run_episodes
from .host_learner import HostLearner, HostPrograms
from .host_replay import ReplayLearner


class BatchLearner(HostLearner[BatchCollector]):
    """Alternates `collect` and `learn`, with a row of metrics for each update."""

    def _lower_update(self, config: AgentConfig, state: Any) -> Any:
        progress = Progress(np.int32(0), np.float32(0))
        return jax.jit(self.algorithm.update).lower(config, state, self.collector.blank_batch(), progress)

    def advance(self, goal: Goal, should_stop: Callable[[], bool]) -> Advance:
        if not self.collect(should_stop):
            return Advance([])
        return Advance([(self.steps, self.learn(goal.start / goal.schedule_steps))])

    def learn(self, fraction: float = 0.0) -> dict[str, float]:
        """Makes one update, `fraction` of the way through the schedules, and returns its metrics."""
        batch, new_steps = self.collector.take_batch()
        progress = Progress(np.int32(new_steps), np.float32(fraction))
        state, device_metrics, _ = self.programs.update.result()(self._config, self.state, batch, progress)
        metrics = checked_metrics(device_metrics, state, self.updates + 1, self.steps)
        self.state = state
        self.updates += 1
        return episode_metrics("train", self.collector.take_episodes()) | metrics


def make_learner(
    config: AgentConfig,
    envs: Envs,
    seed: int,
    device: str = "auto",
    boundary: int = 1,
    programs: HostPrograms | None = None,
) -> HostLearner[Any]:
    """The learner for the store that the algorithm asks for."""
    algorithm = config.build(envs.spaces)
    collector = make_collector(algorithm, envs, seed, boundary)
    kind: Any = BatchLearner if isinstance(collector, BatchCollector) else ReplayLearner
    return kind(config, algorithm, collector, seed, device, programs)


def make_collector(algorithm: Algorithm, envs: Envs, seed: int, boundary: int = 1) -> Collector:
    store, draw_noise = algorithm.store(envs.num_envs, envs.time_limit), algorithm.policy.distribution.draw_noise
    if isinstance(store, Rollouts):
        return RolloutCollector(envs, draw_noise, seed, store.steps)
    if isinstance(store, Paths):
        return PathCollector(envs, draw_noise, seed, **store.collector_settings, boundary=boundary)
    store.require_room(envs.num_envs)
    return TransitionCollector(envs, draw_noise, seed, store.steps, ReplayBuffer(store.buffer_size, store.frame_stack))


class HostDriver:
    """A learner and its evaluation environments, as the training loop's `Driver`."""

    def __init__(self, learner: HostLearner[Any], eval_envs: Envs, eval_episodes: int, seed: int) -> None:
        self._learner, self._evaluation = learner, (eval_envs, eval_episodes, seed)
        self.learners = [learner]

    def finish_compiling(self) -> float:
        return self._learner.finish_compiling()

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> list[Advance]:
        (goal,) = goals
        return [Advance([]) if goal is None else self._learner.advance(goal, should_stop)]

    def evaluate(self, should_stop: Callable[[], bool]) -> Sequence[Row | RunError] | None:
        envs, count, seed = self._evaluation
        try:
            episodes = run_episodes(envs, self._learner.policy, count, seed, should_stop)
        except RunError as error:
            return [error]
        return None if episodes is None else [episode_metrics("eval", episodes)]
