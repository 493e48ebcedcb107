"""A replay buffer of whole episodes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.trees import Tree
from .. import device_buffer
from ..batch import PathBatch, PathSpans, batch_shape, example_step, lay_out
from ..collectors.compiled import Act, CollectorState, CompiledCollector
from ..collectors.step_stats import StepStats
from ..replay_buffer import ReplayBuffer
from ..storage.arrays import allocate
from ..trajectory import Path
from .base import CompiledBatches, Draw, HostStore, Moment, Progress, Site, Turn

_LONGEST_BLOCK = 128


class Paths(NamedTuple):
    """A path buffer. Each update gets all of it as one `PathBatch`, after the paths of a dataset if there is one.

    Attributes:
        collect_steps: there is an update whenever finished episodes hold this many new steps.
        buffer_size: its slots, of which a path of T steps takes T + 1.
        keep: old paths stay until they are evicted. Without it, each update gets only new ones.
        layout: one row for all paths, or rows as long as the time limit.
    """

    collect_steps: int
    buffer_size: int
    keep: bool
    layout: Literal["packed", "padded"]

    @property
    def takes_dataset(self) -> bool:
        return self.keep

    def on_host(self, site: Site) -> "PathStore":
        return PathStore(self, site)

    def for_actors(self, site: Site) -> "PathStore":
        if self.keep:
            return PathStore(self, site)
        longest = -(-self.collect_steps // site.num_envs)
        # At worst every step so far was a path of two slots, and then the longest arrives.
        sizes = self._replace(buffer_size=2 * self.collect_steps + longest + 1, layout="packed")
        return PathStore(sizes, site._replace(time_limit=longest))

    def compiled(self, site: Site, collector: CompiledCollector) -> "CompiledPaths":
        return CompiledPaths(self, site, collector)

    def offline(self, site: Site) -> None:
        return None

    def shape(self, slots: int, site: Site) -> tuple[int, int]:
        """Of a batch that fits `slots` states, and the logged ones."""
        limit = site.time_limit
        if site.logged:
            slots, limit = slots + site.logged.slots, max(limit or 0, site.logged.longest)
        return batch_shape(slots, limit, self.layout == "padded", site.boundary)


class PathStore(HostStore):
    """`missing` counts the steps that the next update lacks, and `on_path` is shown each path that is added."""

    def __init__(self, paths: Paths, site: Site) -> None:
        self.buffer, self._site = ReplayBuffer(paths.buffer_size, site.seed), site
        if site.time_limit is not None and paths.buffer_size <= site.time_limit:
            raise self._too_small(f"an episode of {site.time_limit} steps", site.time_limit + 1)
        self._shape, self._example = paths.shape(paths.buffer_size, site), example_step(site.spaces)
        self.buffer.init_buffers(self._example.observations, self._example.actions, self._example.rewards)
        self.capacity, self.longest_path = paths.buffer_size * paths.keep, site.time_limit
        self.new_steps, self.round_steps, self.missing = 0, paths.collect_steps, paths.collect_steps
        self.on_path: Callable[[Path], None] | None = None

    def add_path(self, path: Path) -> bool:
        steps = len(path.rewards)
        needed = steps + 1 + (0 if self.capacity else self.buffer.get_current_size())
        if needed > self.buffer.buffer_size:
            raise self._too_small(f"an episode of {steps} steps", needed)
        if self.buffer.store(path) == ReplayBuffer.INVALID_IDX:
            return False
        self.new_steps, self.missing = self.new_steps + steps, self.missing - steps
        if self.on_path is not None:
            self.on_path(path)
        return True

    def has_room_for(self, path: Path) -> bool:
        # New paths must not evict each other: each has at most twice as many slots as steps.
        return 2 * (self.new_steps + len(path.rewards)) <= self.buffer.buffer_size

    def require_room(self, open_steps: int) -> None:
        if open_steps >= self.buffer.buffer_size:
            raise self._too_small(f"an episode of over {open_steps} steps", open_steps + 2)

    def _too_small(self, what: str, needed: int) -> InputError:
        return InputError(
            f"agent.buffer_size={self.buffer.buffer_size} is too small for {what}; raise it to at least {needed}, "
            "or shorten episodes with max_episode_steps"
        )

    def blank(self) -> Draw:
        return Draw.of(allocate(self._example, *self._shape), 0, 0, 0 if self._site.logged else None)

    def sample(self, now: Moment) -> Iterator[Draw]:
        sources, unseen, collected = [PathSpans.of(self.buffer)], 0, self.new_steps
        if logged := self._site.logged:
            spans, unseen = logged.for_update(self._site.seed, now.updates, now.step)
            sources.insert(0, spans)
        batch, fraction = lay_out(sources, *self._shape), now.row_start / now.schedule_steps
        self.start_round(clear=not self.capacity)
        yield Draw.of(batch, collected + unseen, fraction, collected if logged else None)

    def start_round(self, clear: bool) -> None:
        self.new_steps, self.missing = 0, self.round_steps
        if clear:
            self.buffer.clear()

    def state_dict(self) -> dict[str, Tree]:
        return {"buffer": self.buffer.state_dict(), "new_steps": self.new_steps, "goal": self.new_steps + self.missing}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["buffer"]["buffer_size"] == self.buffer.buffer_size:
            self.buffer.load_state_dict(state["buffer"])
        elif not self.capacity:  # its size follows from the time limit, and has no part in what is learned
            (saved := ReplayBuffer(1)).load_state_dict(state["buffer"])
            self.buffer.clear()
            for path in saved.paths():
                self.add_path(path)
        else:
            raise InputError(
                f"the checkpoint's buffer has {state['buffer']['buffer_size']} slots, not {self.buffer.buffer_size}; "
                "use the same size, or another directory"
            )
        self.new_steps, self.missing = state["new_steps"], state["goal"] - state["new_steps"]


class CompiledPaths(CompiledBatches):
    """Each environment has a lane of the buffer, in which its open episode carries over to the next update."""

    def __init__(self, paths: Paths, site: Site, collector: CompiledCollector) -> None:
        if site.time_limit is None:
            raise InputError("whole paths of a compiled environment need a time limit; set max_episode_steps")
        self._paths, self._site, self._collector, self._limit = paths, site, collector, site.time_limit
        lanes, least = site.num_envs, device_buffer.least_lane_size(self._limit)
        each = -(-paths.collect_steps // lanes)
        self._block, self.most_steps = min(each, _LONGEST_BLOCK), lanes * (each + self._limit)
        # Without `keep` nothing may be evicted, even from a lane whose episodes are all of one step and two slots.
        self._lane_size = paths.buffer_size // lanes if paths.keep else 2 * each + 2 * least
        if self._lane_size < least:
            raise InputError(
                f"agent.buffer_size={paths.buffer_size} is too small for two episodes of {self._limit} steps in each "
                f"of {lanes} environments; raise it to at least {least * lanes}, or lower num_envs or max_episode_steps"
            )
        collector.require_memory_for(self._lane_size * lanes, 1)
        self._own_steps = paths.buffer_size if paths.keep else self.most_steps
        self.batch_steps = self._own_steps + (site.logged.slots if site.logged else 0)

    def init(self) -> Tree:
        site, sizes = self._site, {"lane_size": self._lane_size, "max_path_steps": self._limit}
        return device_buffer.init(
            site.spaces.blank_observations(), site.spaces.coding.blank(), lanes=site.num_envs, **sizes
        )

    def end_paths(self, buffer: Tree) -> Tree:
        return device_buffer.end_paths(buffer)

    def logged_for_row(self, seed: int, now: Moment) -> Tree:
        if (logged := self._site.logged) is None:
            return None
        spans, unseen = logged.for_update(seed, now.updates, now.step)
        return lay_out([spans], 1, logged.slots), np.int32(unseen)

    def collect(self, turn: Turn, state: CollectorState, act: Act) -> tuple[CollectorState, StepStats, Any, Progress]:
        carried, collecting = state.buffer.open_steps, turn.active & jnp.logical_not(turn.offline)

        def wanted(stats: StepStats) -> Array:
            return jnp.where(collecting & (stats.fault.kind == 0), self._paths.collect_steps - stats.sums["length"], 0)

        def add_block(carry: tuple[CollectorState, StepStats]) -> tuple[CollectorState, StepStats]:
            state, stats = carry
            after, steps, block = self._collector.run_block(state, act, self._block, wanted(stats))
            key = jnp.where(wanted(stats) > 0, after.key, state.key)
            return CollectorState(after.lanes, key, device_buffer.add_steps(state.buffer, steps)), stats.plus(block)

        start = state, self._collector.blank_stats()
        # One condition for all runs: a condition of its own would make `vmap` copy each run's buffer every time round.
        state, stats = jax.lax.while_loop(lambda carry: turn.placement.any_run(wanted(carry[1]) > 0), add_block, start)
        newest = carried + stats.steps // self._site.num_envs - state.buffer.open_steps
        batch, progress = device_buffer.to_batch(state.buffer, self._own_steps, newest), Progress(stats.sums["length"])
        if turn.logged is not None:
            logged, unseen = turn.logged
            batch, progress = _joined(logged, batch), Progress(progress.new_steps + unseen, 0, progress.new_steps)
        if self._paths.layout == "padded":
            batch = _pad_rows(batch, *self._paths.shape(self._own_steps, self._site))
        if not self._paths.keep:
            state = state._replace(buffer=device_buffer.clear(state.buffer))
        return state, stats, batch, progress


def _joined(first: PathBatch, second: PathBatch) -> PathBatch:
    """One packed row with the paths of two, and no gap between them."""
    start = (first.mask != 0).sum()

    def join(before: Array, after: Array) -> Array:
        room = jnp.concatenate([before.astype(after.dtype), jnp.zeros_like(after)], axis=1)
        return jax.lax.dynamic_update_slice_in_dim(room, after, start, axis=1)

    return jax.tree.map(join, first, second)


def _pad_rows(packed: PathBatch, rows: int, length: int) -> PathBatch:
    """Lays one packed row out as `batch.to_batch` does: a row for each path if there are enough, else shared."""
    ends = (packed.terminated | packed.truncated)[0]
    ended_before = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.cumsum(ends, dtype=jnp.int32)])
    total, size = ended_before[-1], len(ends)
    path_starts = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.int32(jnp.nonzero(ends, size=size)[0] + 1)])

    def fill_row(placed: Array, rows_left: Array) -> tuple[Array, tuple[Array, Array]]:
        fitting = ended_before[jnp.minimum(path_starts[placed] + length, size)]
        following = jnp.where(total - placed <= rows_left, jnp.minimum(placed + 1, total), fitting)
        return following, (path_starts[placed], path_starts[following])

    starts, stops = jax.lax.scan(fill_row, jnp.int32(0), jnp.arange(rows, 0, -1))[1]
    places = starts[:, None] + jnp.arange(length)[None]
    places = jnp.where(places < stops[:, None], places, size)
    return jax.tree.map(lambda leaf: leaf[0].at[places].get(mode="fill", fill_value=0), packed)
