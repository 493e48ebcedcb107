"""Acting, stepping, the buffer and `update` as one pure program, written for a single run."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....envs.compiled.pure import CompiledEnv
from ....replay.collectors.compiled import CollectorState, CompiledCollector
from ....replay.collectors.dataset import LoggedPaths
from ....replay.collectors.step_stats import StepStats
from ....replay.stores.base import Site, Turn
from ....utils.arrays import Array
from ....utils.errors import InputError
from ....utils.pytrees import tree_bytes
from ....utils.seeding import BLANK_KEY
from ....utils.trees import Tree, finite_rows
from ...algorithm import AgentConfig, as_arrays
from ..placement import Placement
from ..protocol import Goal

MOST_ROWS = 128
"""In one chunk."""

_MOST_CHUNK_STEPS = 2**29
_LOW_BITS = 20


class TrainState(NamedTuple):
    learner: Any
    collector: CollectorState


class Chunk(NamedTuple):
    """Make up to `rows` rows of metrics, stopping once `steps` steps are taken, or that many `offline` updates made.

    The run's step count would overflow int32, so it comes in two parts.
    """

    rows: Array
    steps: Array
    start_high: Array
    start_low: Array
    schedule_steps: Array
    offline: Array

    @classmethod
    def towards(cls, goal: Goal | None, rows: int) -> "Chunk":
        start, step, schedule_steps, one_row, offline = goal or Goal(0, 0, 1)
        whole = 1 if one_row else rows, min(step - start, _MOST_CHUNK_STEPS), *divmod(start, 1 << _LOW_BITS)
        return cls(*map(np.int32, whole), np.float32(schedule_steps), np.bool_(offline))  # type: ignore[call-arg]

    @staticmethod
    def holds(goal: Goal | None) -> bool:
        """Whether one chunk after another can reach the goal, with no word from the host."""
        return goal is None or not (goal.one_row or goal.offline or goal.step - goal.start > _MOST_CHUNK_STEPS)

    def after(self, taken: Array, sound: Array) -> "Chunk":
        """What is left of it. Nothing is, for a run that is no longer `sound`."""
        high, low = self._start_after(taken)
        return self._replace(steps=sound * jnp.maximum(self.steps - taken, 0), start_high=high, start_low=low)

    def _start_after(self, taken: Array) -> tuple[Array, Array]:
        low = self.start_low + taken
        return self.start_high + (low >> _LOW_BITS), low & (1 << _LOW_BITS) - 1

    def either(self, offline: Array, online: Array) -> Array:
        return online if self.offline is None else jnp.where(self.offline, offline, online)

    def fraction(self, taken: Array) -> Array:
        """How far the schedules have run. It is rounded the same way wherever the chunk began."""
        high, low = self._start_after(taken)
        return self.either(0, (jnp.float32(high) * (1 << _LOW_BITS) + jnp.float32(low)) / self.schedule_steps)


class Record(NamedTuple):
    """What one row reports, over `updates` updates. `finite` covers the learner's state and the metrics."""

    stats: StepStats
    metrics: dict[str, Array]
    finite: Array
    updates: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Records:
    """A chunk's records as one table of 32-bit words, which takes one write a row and one transfer."""

    words: Array
    layout: Any = dataclasses.field(metadata={"static": True})
    dtypes: tuple[Any, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def blank(cls, like: Record) -> "Records":
        leaves, layout = jax.tree.flatten(like)
        dtypes = tuple(np.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else np.int32 for leaf in leaves)
        return cls(jnp.zeros((MOST_ROWS, len(leaves)), jnp.int32), layout, dtypes)

    def with_row(self, index: Array, record: Record) -> "Records":
        pairs = zip(jax.tree.leaves(record), self.dtypes, strict=True)
        row = jnp.stack([jax.lax.bitcast_convert_type(leaf.astype(dtype), jnp.int32) for leaf, dtype in pairs])
        return dataclasses.replace(self, words=jax.lax.dynamic_update_index_in_dim(self.words, row, index, 0))

    def of_run(self, run: int, count: int) -> Record:
        """From a table `[runs, ...]` on the host: one run's first `count` records, as a list for each number."""
        words = self.words[run, :count].T
        whole, real = words.tolist(), words.view(np.float32).tolist()
        return self.layout.unflatten((whole if dtype is np.int32 else real)[k] for k, dtype in enumerate(self.dtypes))


class CompiledTraining:
    """The pure functions for one algorithm on `num_envs` copies of one environment, and on any `logged` paths."""

    def __init__(self, config: AgentConfig, env: CompiledEnv, num_envs: int, logged: LoggedPaths | None = None) -> None:
        self.env, self.algorithm, self.logged = env, config.build(env.spaces), logged
        self.site = site = Site(env.spaces, num_envs, env.time_limit, config, logged=logged)
        policy = self.algorithm.policy
        self.collector = CompiledCollector(env, num_envs, policy.distribution.draw_noise, policy.blank_memory(num_envs))
        self.store = self.algorithm.store_at(site).compiled(site, self.collector)
        if self.store.most_steps > _MOST_CHUNK_STEPS:
            raise InputError(
                f"an update could take {self.store.most_steps} steps, above the limit of {_MOST_CHUNK_STEPS}; "
                "lower num_envs, the steps between updates or max_episode_steps"
            )
        self.blank_config, self._update = as_arrays(config), jax.jit(self.algorithm.update, inline=True)
        self._init = jax.jit(self.algorithm.init), jax.jit(lambda key: self.collector.init(key, self.store.init()))
        self.blank_state: TrainState = jax.eval_shape(self.start, self.blank_config, BLANK_KEY, BLANK_KEY)

    def start(self, config: AgentConfig, learner_key: Array, collector_key: Array) -> TrainState:
        return TrainState(self._init[0](config, learner_key), self._init[1](collector_key))

    def train_chunk(
        self, placement: Placement, config: AgentConfig, state: TrainState, chunk: Chunk, logged: Tree, *, dataset: Tree
    ) -> tuple[TrainState, Chunk, Array, Records]:
        """The new state, what is left to do, how many rows it made, and their records. A fault ends the chunk."""
        # Jitted so that finding the record's shape does not trace everything a second time.
        make_row = jax.jit(functools.partial(self._make_row, placement), inline=True)
        given, chunk = chunk, chunk._replace(offline=None) if logged is None else chunk
        zero, active, logged = jnp.int32(0), chunk.steps > 0, (logged, dataset)
        blank = make_row.eval_shape(config, state, chunk, logged, zero, active)[1]

        def one_row(carry: Tree) -> Tree:
            index, made, taken, active, sound, state, records = carry
            state, record = make_row(config, state, chunk, logged, taken, active)
            made, taken = made + active, taken + active * chunk.either(record.updates, record.stats.steps)
            sound &= ~active | (record.finite & (record.stats.fault.kind == 0))
            active &= (made < chunk.rows) & (taken < chunk.steps) & sound
            return index + 1, made, taken, active, sound, state, records.with_row(index, record)

        start = zero, zero, zero, active, jnp.bool_(True), state, Records.blank(blank)
        _, made, taken, _, sound, state, records = jax.lax.while_loop(lambda x: placement.any_run(x[3]), one_row, start)
        return state, given.after(taken, sound), made, records

    def _make_row(
        self,
        placement: Placement,
        config: AgentConfig,
        state: TrainState,
        chunk: Chunk,
        logged: tuple[Tree, Tree],
        taken: Array,
        active: Array,
    ) -> tuple[TrainState, Record]:
        active = placement.width == 1 or active  # a run on its own has no others to idle beside
        functions = self.algorithm.act, self._update, lambda more: chunk.fraction(taken + more)
        turn = Turn(
            config, *functions, active * (chunk.steps - taken), active, chunk.either(True, False), *logged, placement
        )
        learner, collector, stats, metrics, updates = self.store.run_row(turn, *state)
        metrics = {name: jnp.reshape(value, ()) for name, value in metrics.items()}
        return TrainState(learner, collector), Record(
            stats, metrics, finite_rows(tuple(jax.tree.leaves((learner, metrics))), 0), updates
        )

    def bytes_per_run(self) -> int:
        """A generous guess at the working memory: a few copies of the state and the batch, and the activations."""
        spaces, store = self.env.spaces, self.store
        observation = tree_bytes(spaces.blank_observations())
        step = 2 * observation + tree_bytes(spaces.coding.blank()) + 64 + 16 * self.algorithm.policy.memory_size
        rows = max(getattr(self.blank_config, "batch_size", store.batch_steps), 512)
        activations = (
            4 * rows * (len(self.algorithm.policy.ranges.centre) + 6 * self.algorithm.policy.activations_per_sample)
        )
        return 4 * (tree_bytes(self.blank_state) + (store.most_steps + store.batch_steps) * step) + activations
