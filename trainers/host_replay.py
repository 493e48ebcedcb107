"""Learns from a transition ring, on environments that Python steps."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ..replay.samplers import PriorSampler, UniformSampler
from ..replay.transition_collector import TransitionCollector
from ..utils.seeding import Stream, stream_generator
from ..utils.trees import Tree, all_finite
from .algorithm import AgentConfig, Algorithm, Replay
from .driver import Advance, Goal, Row, diverged, finite_state
from .evaluation import episode_metrics
from .host_learner import HostLearner, HostPrograms
from .replay_steps import ReplaySteps, as_batch, blank_batch, pack_progress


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
        self._steps = ReplaySteps(config, algorithm, replay)
        super().__init__(config, algorithm, collector, seed, device, programs)
        self._settings = jax.tree.leaves(self._config)
        generator, buffer = stream_generator(seed, Stream.REPLAY), collector.buffer
        alpha = replay.sampling(config, 0.0).alpha
        self.sampler = (
            PriorSampler(buffer, alpha, generator) if replay.prioritized else UniformSampler(buffer, generator)
        )
        self._sums, self._summed, self._learned_step = self._steps.no_sums, 0, 0

    def _lower_update(self, config: AgentConfig, state: Any) -> Any:
        replay, spaces, steps = self._replay, self._envs.spaces, self._steps
        batches = blank_batch(spaces, self._steps_per_call * replay.batch_size, replay.prioritized)
        arguments = jax.tree.leaves(config), state, steps.no_sums, batches, pack_progress(0, 0)

        def learn(*given: Any) -> Tree:
            *learned, feedback = steps.several(self._steps_per_call, *given)
            return *learned, feedback if replay.prioritized else None

        return jax.jit(learn).lower(*arguments)

    def advance(self, goal: Goal, should_stop: Callable[[], bool]) -> Advance:
        collector, rounds_per_row = self.collector, self._replay.rounds_per_row(self._envs.num_envs)
        while self.collect(should_stop):
            collector.finish_round()
            if collector.steps >= self._replay.warmup_steps:
                self._learn(collector.steps / goal.schedule_steps)
            if collector.steps >= goal.step or not collector.rounds % rounds_per_row:
                row = episode_metrics("train", collector.take_episodes()) | self._checked_metrics()
                self._sums, self._summed = self._steps.no_sums, 0
                return Advance([(collector.steps, row)])
        self._checked_metrics()  # so that a state gone wrong is never saved
        return Advance([])

    def _learn(self, fraction: float) -> None:
        replay, sampler, update = self._replay, self.sampler, self.programs.update.result()
        gamma, _, beta = replay.sampling(self._host_config, fraction)
        size, new_steps = self._steps_per_call * replay.batch_size, self.steps - self._learned_step
        for calls_left in range(replay.gradient_steps // self._steps_per_call, 0, -1):
            batches = as_batch(sampler.sample_windows(size, replay.multi_step, gamma, beta, self._envs.observations))
            progress = pack_progress(new_steps * (calls_left == 1), fraction)
            self.state, self._sums, errors = update(self._settings, self.state, self._sums, batches, progress)
            self._summed += self._steps_per_call
            self.updates += self._steps_per_call
            if isinstance(sampler, PriorSampler):
                if not all_finite(errors := np.asarray(errors)):
                    raise diverged(self.updates, self.steps, ["errors"])
                sampler.update(errors)
        self._learned_step = self.steps

    def _checked_metrics(self) -> Row:
        row = self._steps.row(np.asarray(self._sums), self._summed) if self._summed else {}
        metrics = {name: np.asarray(value).item() for name, value in row.items()}
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not finite_state(self.state):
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
