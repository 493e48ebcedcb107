"""Fixed-horizon rollouts, for on-policy learning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp

from ...utils.pytrees import tree_where
from ...utils.trees import Tree, tree_assign, tree_take, tree_transpose
from ..batch import PathBatch, example_step
from ..collectors.compiled import Act, CollectorState, CompiledCollector
from ..collectors.step_stats import StepStats
from ..storage.arrays import allocate
from .base import CompiledBatches, Draw, HostStore, Moment, Progress, Site, Turn
from .paths import Paths


class Rollouts(NamedTuple):
    """No replay buffer: each update gets a `PathBatch [num_envs, steps]` of the latest steps.

    Attributes:
        steps: of every environment, between updates.
    """

    steps: int

    @property
    def takes_dataset(self) -> bool:
        return False

    def offline(self, site: Site) -> None:
        return None

    def on_host(self, site: Site) -> HostStore:
        return RolloutStore(self.steps, site)

    def for_actors(self, site: Site) -> HostStore:
        return Paths(self.steps * site.num_envs, 0, False, "packed").for_actors(site)

    def compiled(self, site: Site, collector: CompiledCollector) -> "CompiledRollouts":
        return CompiledRollouts(self.steps, collector)


def as_rollout(steps: PathBatch, following: Tree) -> PathBatch:
    """From `[T, N]` to `[N, T]`, with open episodes truncated at `following [N]`. Only flags are copied."""
    unfinished = (steps.mask[-1] != 0) & ~steps.terminated[-1] & ~steps.truncated[-1]
    tree_assign(steps.final_observations, (-1, unfinished), tree_take(following, unfinished))
    rows = tree_transpose(steps)
    rows = rows._replace(mask=rows.mask.copy(), terminated=rows.terminated.copy(), truncated=rows.truncated.copy())
    rows.truncated[:, -1] |= unfinished
    return rows


class RolloutStore(HostStore):
    """A rollout is the collector's segment itself."""

    def __init__(self, length: int, site: Site) -> None:
        self.round_length = self.segment_length = length
        self._site = site

    def add_steps(self, steps: PathBatch, following: Tree) -> None:
        self._batch = as_rollout(steps, following)

    def blank(self) -> Draw:
        return Draw.of(allocate(example_step(self._site.spaces), self._site.num_envs, self.segment_length), 0, 0)

    def sample(self, now: Moment) -> Iterator[Draw]:
        yield Draw.of(self._batch, int(self._batch.mask.sum()), now.row_start / now.schedule_steps)


class CompiledRollouts(CompiledBatches):
    def __init__(self, length: int, collector: CompiledCollector) -> None:
        self._length, self._collector = length, collector
        self.most_steps = self.batch_steps = length * collector.num_envs

    def collect(self, turn: Turn, state: CollectorState, act: Act) -> tuple[CollectorState, StepStats, Any, Progress]:
        after, steps, stats = self._collector.run_block(state, act, self._length)
        horizon = jnp.arange(self._length)[None] == self._length - 1
        batch = steps._replace(truncated=steps.truncated | (horizon & ~steps.terminated)).as_batch()
        return tree_where(turn.active, after, state), stats, batch, Progress(jnp.int32(self.most_steps))
