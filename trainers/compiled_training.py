"""Acting, stepping, the buffer and `update` as one pure program, written for a single run."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.pure import CompiledEnv
from ..replay.device_collector import (
    CollectorState,
    DeviceCollector,
    DevicePathCollector,
    DeviceRolloutCollector,
    Tally,
    finite_rows,
)
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.pytrees import tree_bytes, tree_where
from ..utils.seeding import BLANK_KEY
from ..utils.trees import Tree
from .algorithm import AgentConfig, Algorithm, Progress, Rollouts
from .driver import Goal
from .placement import Placement

MOST_UPDATES = 128
"""In one chunk."""

_MOST_CHUNK_STEPS = 2**29
_LOW_BITS = 20


class TrainState(NamedTuple):
    learner: Any
    collector: CollectorState


class Chunk(NamedTuple):
    """Make up to `updates` updates, stopping once `steps` steps are taken.

    The run's step count would overflow int32, so it comes in two parts.
    """

    updates: Array
    steps: Array
    start_high: Array
    start_low: Array
    schedule_steps: Array

    @classmethod
    def towards(cls, goal: Goal | None, updates: int) -> "Chunk":
        start, step, schedule_steps = goal or Goal(0, 0, 1)
        whole = updates, min(step - start, _MOST_CHUNK_STEPS), *divmod(start, 1 << _LOW_BITS)
        return cls(*map(np.int32, whole), np.float32(schedule_steps))  # type: ignore[call-arg]

    def fraction(self, taken: Array) -> Array:
        """How far the schedules have run. It is rounded the same way wherever the chunk began."""
        low = self.start_low + taken
        high, low = self.start_high + (low >> _LOW_BITS), low & (1 << _LOW_BITS) - 1
        return (jnp.float32(high) * (1 << _LOW_BITS) + jnp.float32(low)) / self.schedule_steps


class Record(NamedTuple):
    """What one update reports. `finite` covers the learner's state and the metrics."""

    tally: Tally
    metrics: dict[str, Array]
    finite: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Records:
    """A chunk's records as one table of 32-bit words, which takes one write an update and one transfer."""

    words: Array
    layout: Any = dataclasses.field(metadata={"static": True})
    dtypes: tuple[Any, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def blank(cls, like: Record) -> "Records":
        leaves, layout = jax.tree.flatten(like)
        dtypes = tuple(np.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else np.int32 for leaf in leaves)
        return cls(jnp.zeros((MOST_UPDATES, len(leaves)), jnp.int32), layout, dtypes)

    def with_row(self, index: Array, record: Record) -> "Records":
        pairs = zip(jax.tree.leaves(record), self.dtypes, strict=True)
        row = jnp.stack([jax.lax.bitcast_convert_type(leaf.astype(dtype), jnp.int32) for leaf, dtype in pairs])
        return dataclasses.replace(self, words=jax.lax.dynamic_update_index_in_dim(self.words, row, index, 0))

    def of_run(self, run: int, count: int) -> Iterator[Record]:
        """From a table `[runs, ...]` on the host: one run's first `count` records, as Python numbers."""
        columns = [self.words[run, :count, column].view(dtype).tolist() for column, dtype in enumerate(self.dtypes)]
        return map(self.layout.unflatten, zip(*columns, strict=True))


class CompiledTraining:
    """The pure functions for one algorithm on `num_envs` copies of one environment."""

    def __init__(self, config: AgentConfig, env: CompiledEnv, num_envs: int) -> None:
        self.env, self.algorithm = env, config.build(env.spaces)
        self.collector = _make_collector(self.algorithm, env, num_envs)
        self.blank_config = as_arrays(config)
        self._init = jax.jit(self.algorithm.init), jax.jit(self.collector.init)
        self.blank_state: TrainState = jax.eval_shape(self.start, self.blank_config, BLANK_KEY, BLANK_KEY)

    def start(self, config: AgentConfig, learner_key: Array, collector_key: Array) -> TrainState:
        return TrainState(self._init[0](config, learner_key), self._init[1](collector_key))

    def train_chunk(
        self, placement: Placement, config: AgentConfig, state: TrainState, chunk: Chunk
    ) -> tuple[TrainState, Array, Records]:
        """The new state, how many updates it made, and their records. A non-finite number ends the chunk."""
        # Jitted so that finding the record's shape does not trace everything a second time.
        iterate = jax.jit(functools.partial(self._iterate, placement), inline=True)
        zero, active = jnp.int32(0), chunk.steps > 0
        blank = iterate.eval_shape(config, state, chunk.fraction(zero), active)[1]

        def one_update(carry: Tree) -> Tree:
            index, made, taken, active, state, records = carry
            state, record = iterate(config, state, chunk.fraction(taken), active)
            made, taken = made + active, taken + record.tally.steps
            active &= (made < chunk.updates) & (taken < chunk.steps) & record.finite & (record.tally.fault.kind == 0)
            return index + 1, made, taken, active, state, records.with_row(index, record)

        start = zero, zero, zero, active, state, Records.blank(blank)
        _, made, _, _, state, records = jax.lax.while_loop(lambda x: placement.any_run(x[3]), one_update, start)
        return state, made, records

    def _iterate(
        self, placement: Placement, config: AgentConfig, state: TrainState, fraction: Array, active: Array
    ) -> tuple[TrainState, Record]:
        active = placement.width == 1 or active  # a run on its own has no others to idle beside
        params, act = self.algorithm.policy_params(state.learner), self.algorithm.policy.act
        collector, batch, new_steps, tally = self.collector.collect(
            state.collector, lambda observations, noise: act(params, observations, noise)[0], active, placement.any_run
        )
        learner, metrics, _ = self.algorithm.update(config, state.learner, batch, Progress(new_steps, fraction))
        metrics = {name: jnp.reshape(value, ()) for name, value in metrics.items()}
        record = Record(tally, metrics, finite_rows((learner, metrics), 0))
        return TrainState(tree_where(active, learner, state.learner), collector), record

    def bytes_per_run(self) -> int:
        """A generous guess at the working memory: a few copies of the state and the batch, and the activations."""
        spaces, (inputs, *later) = self.env.spaces, self.algorithm.policy.layer_sizes
        step = 2 * tree_bytes(spaces.blank_observations()) + tree_bytes(spaces.action.blank_actions()) + 64
        buffer = self.blank_state.collector.buffer
        steps = self.collector.most_steps + (0 if buffer is None else buffer.lanes * buffer.lane_size)
        rows = max(getattr(self.blank_config, "batch_size", steps), 512)
        activations = 4 * rows * (inputs + 6 * sum(later))
        return 4 * (tree_bytes(self.blank_state) + steps * step) + activations


def as_arrays(config: AgentConfig) -> AgentConfig:
    """With 32-bit traced values, also where an environment has switched JAX to 64 bits."""
    narrow = {float: np.float32, int: np.int32}
    return jax.tree.map(lambda value: np.asarray(value, narrow.get(type(value))), config)


def _make_collector(algorithm: Algorithm, env: CompiledEnv, num_envs: int) -> DeviceCollector:
    store, draw_noise = algorithm.store(num_envs, env.time_limit), algorithm.policy.distribution.draw_noise
    collector: DeviceCollector
    if isinstance(store, Rollouts):
        collector = DeviceRolloutCollector(env, num_envs, draw_noise, store.steps)
    else:
        collector = DevicePathCollector(env, num_envs, draw_noise, **store.collector_settings)
    if collector.most_steps > _MOST_CHUNK_STEPS:
        raise InputError(
            f"an update could take {collector.most_steps} steps, above the limit of {_MOST_CHUNK_STEPS}; "
            "lower num_envs, the steps between updates or max_episode_steps"
        )
    return collector
