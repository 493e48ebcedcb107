"""Learns from a transition ring, on environments that Python steps."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ..replay.samplers import PriorSampler, UniformSampler
from ..replay.transition_collector import TransitionCollector
from ..utils.seeding import Stream, stream_generator
from ..utils.trees import Tree, all_finite
from .algorithm import AgentConfig, Algorithm, Replay, as_arrays
from .driver import Advance, Goal, Row, diverged, finite_state
from .evaluation import episode_metrics
from .host_learner import HostLearner, HostPrograms
from .replay_steps import HostSteps, as_batch


class _Early(NamedTuple):
    """An update that holds if the round ends at `step`."""

    step: int
    results: Tree


class ReplayLearner(HostLearner[TransitionCollector]):
    """Runs rounds of a few steps and a few updates. Metrics stay on the device until a row is due."""

    def __init__(
        self,
        config: AgentConfig,
        algorithm: Algorithm,
        collector: TransitionCollector,
        seed: int,
        device: str,
        programs: HostPrograms | None,
    ) -> None:
        replay = algorithm.store(collector.envs.num_envs, collector.envs.time_limit)
        assert isinstance(replay, Replay)
        self._replay, self._host_config = replay, config
        # Priorities change with every gradient step, so then each needs a call of its own.
        self._steps_per_call = 1 if replay.prioritized else replay.gradient_steps
        self._call_size = self._steps_per_call * replay.batch_size
        self._steps = HostSteps(config, algorithm, replay, self._steps_per_call, feedback=replay.prioritized)
        super().__init__(config, algorithm, collector, seed, device, programs, self._steps.state)
        self._settings = jax.device_put(self._steps.settings(as_arrays(config)), self.programs.device)
        generator, buffer = stream_generator(seed, Stream.REPLAY), collector.buffer
        alpha = replay.sampling(config, 0.0).alpha
        self.sampler = (
            PriorSampler(buffer, alpha, generator) if replay.prioritized else UniformSampler(buffer, generator)
        )
        self._sums, self._summed, self._learned_step = self._steps.no_sums, 0, 0

    def _lower_update(self, config: AgentConfig, state: Any) -> Any:
        return jax.jit(self._steps.take).lower(*self._steps.blank_arguments())

    def advance(self, goal: Goal, should_stop: Callable[[], bool]) -> Advance:
        collector, replay, update = self.collector, self._replay, self.programs.update.result()
        rounds_per_row = replay.rounds_per_row(self._envs.num_envs)
        while True:
            act, early = self._actor(), self._begin_early(update, goal)
            if not collector.collect(act, should_stop):
                self._checked_metrics()  # so that a state gone wrong is never saved
                return Advance([])
            collector.finish_round()
            if early is not None and early.step == collector.steps:
                self.sampler.skip(self._call_size)
                self._accept(early.results)
            elif collector.steps >= replay.warmup_steps:
                self._learn(update, goal)
            if collector.steps >= goal.step or not collector.rounds % rounds_per_row:
                row = episode_metrics("train", collector.take_episodes()) | self._checked_metrics()
                self._sums, self._summed = self._steps.no_sums, 0
                return Advance([(collector.steps, row)])

    def _begin_early(self, update: Any, goal: Goal) -> _Early | None:
        """Starts the round's update before its steps are taken, if the batch is the same either way.

        In a large ring it nearly always is, and then the device learns while Python steps the environments.
        """
        replay, collector = self._replay, self.collector
        step = collector.steps + replay.steps * self._envs.num_envs
        if step < replay.warmup_steps or not collector.between_rounds:
            return None
        gamma = replay.sampling(self._host_config, step / goal.schedule_steps).gamma
        windows = self.sampler.preview_windows(self._call_size, replay.multi_step, gamma, replay.steps)
        if windows is None:
            return None
        given = self._steps.given(as_batch(windows), step - self._learned_step, step / goal.schedule_steps)
        return _Early(step, update(self._settings, self.state, given, self._sums))

    def _learn(self, update: Any, goal: Goal) -> None:
        replay, new_steps, fraction = self._replay, self.steps - self._learned_step, self.steps / goal.schedule_steps
        gamma, _, beta = replay.sampling(self._host_config, fraction)
        for calls_left in range(replay.gradient_steps // self._steps_per_call, 0, -1):
            windows = self.sampler.sample_windows(self._call_size, replay.multi_step, gamma, beta, self._envs.observations)
            given = self._steps.given(as_batch(windows), new_steps * (calls_left == 1), fraction)
            self._accept(update(self._settings, self.state, given, self._sums))

    def _accept(self, results: Tree) -> None:
        self.state, self._sums, errors = results
        self._summed += self._steps_per_call
        self.updates += self._steps_per_call
        self._learned_step = self.collector.steps
        if isinstance(self.sampler, PriorSampler):
            if not all_finite(errors := np.asarray(errors)):
                raise diverged(self.updates, self.steps, ["errors"])
            self.sampler.update(errors)

    def _checked_metrics(self) -> Row:
        row = self._steps.row(np.asarray(self._sums), self._summed) if self._summed else {}
        metrics = {name: np.asarray(value).item() for name, value in row.items()}
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not finite_state(self._on_host()):
            raise diverged(self.updates, self.steps, broken)
        return metrics

    def state_dict(self) -> dict[str, Tree]:
        unlogged = {"sums": np.asarray(self._sums), "summed": self._summed, "learned_step": self._learned_step}
        return super().state_dict() | {"replay": unlogged | {"sampler": self.sampler.state_dict()}}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(saved)
        own = saved["replay"]
        self.sampler.load_state_dict(own["sampler"])
        self._sums, self._summed, self._learned_step = own["sums"], own["summed"], own["learned_step"]
