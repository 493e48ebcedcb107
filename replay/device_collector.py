"""Steps compiled environments with a policy, as pure functions. The batches are those of the host's collectors."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..envs.masks import allows_an_action
from ..envs.pure import CompiledEnv
from ..envs.spaces import Spaces
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.pytrees import tree_bytes, tree_where
from ..utils.trees import Tree
from . import device_buffer
from .batch import PathBatch, batch_shape
from .device_buffer import Transitions
from .storage import require_memory

Act = Callable[[Tree, Array, Tree], tuple[Array, Tree]]
"""From observations, noise and the policy's memory, `[N, ...]` each, to actions in its units and its new memory."""

DrawNoise = Callable[[Array, tuple[int, ...]], Array]

# A block's resets are made ahead of it in one call, which is far cheaper than one a step, if they fit in this.
_RESETS_AHEAD_BYTES = 4 << 20
_LONGEST_BLOCK = 128


class Lanes(NamedTuple):
    """Each environment's state and open episode: `[N, ...]`."""

    state: dict[str, Array]
    observations: Tree
    returns: Array
    lengths: Array
    memory: Tree = ()

    @classmethod
    def starting(cls, state: dict[str, Array], observations: Tree, memory: Tree) -> "Lanes":
        count = len(jax.tree.leaves(observations)[0])
        returns, lengths = jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)
        return cls(state, observations, returns, lengths, jax.tree.map(jnp.zeros_like, memory))


class CollectorState(NamedTuple):
    lanes: Lanes
    key: Array
    buffer: Tree


class Fault(NamedTuple):
    """The first thing wrong: `kind` indexes `FAULTS`, and `step` counts within environment `env`'s episode."""

    kind: Array
    env: Array
    step: Array


FAULTS = (None, "reward", "observation", "mask")


class Tally(NamedTuple):
    """The steps taken, and sums over the episodes that ended."""

    steps: Array
    episodes: Array
    sums: dict[str, Array]
    fault: Fault

    def plus(self, later: "Tally") -> "Tally":
        total = jax.tree.map(jnp.add, self, later)
        return total._replace(fault=tree_where(self.fault.kind > 0, self.fault, later.fault))

    def total(self) -> "Tally":
        """From a tally `[T, N]` for each step."""
        floats = {name: value for name, value in self.sums.items() if name != "length"}
        steps, episodes, length = jnp.stack([self.steps, self.episodes, self.sums["length"]]).sum((1, 2), jnp.int32)
        sums = dict(zip(floats, jnp.stack([*floats.values()]).sum((1, 2)), strict=True)) | {"length": length}
        first = (self.fault.kind > 0).argmax()
        return Tally(steps, episodes, sums, Fault(*(part.ravel()[first] for part in self.fault)))


class Collected(NamedTuple):
    """The last `new_steps` steps of `batch` are new."""

    state: CollectorState
    batch: PathBatch
    new_steps: Array
    tally: Tally


class Drawn(NamedTuple):
    """The randomness of `[T, N]` steps. `resets` holds their results if they were made ahead, or else their keys."""

    noise: Array
    step_keys: Array
    resets: Tree


class DeviceCollector:
    """Holds only static settings. `most_steps` bounds the steps of a row of metrics, `batch_steps` an update's."""

    most_steps: int
    batch_steps: int
    blank_memory: Tree = ()

    def __init__(self, env: CompiledEnv, num_envs: int, draw_noise: DrawNoise) -> None:
        self.env, self.num_envs, self._draw_noise = env, num_envs, draw_noise

    def init(self, key: Array) -> CollectorState:
        key, keys = draw_keys(key, self.num_envs)
        return CollectorState(Lanes.starting(*jax.vmap(self.env.reset)(keys), self.blank_memory), key, None)

    def _require_room_for(self, slots: int, observations_each: int) -> None:
        """Of the host's memory, where every checkpoint takes the buffer."""
        spaces = self.env.spaces
        step = observations_each * tree_bytes(spaces.blank_observations()) + tree_bytes(spaces.coding.blank())
        require_memory(slots, step + 5)  # a reward and its flags

    def end_paths(self, buffer: Tree) -> Tree:
        """Truncates the buffer's open episodes."""
        return device_buffer.end_paths(buffer)

    def keys_for(self, length: int) -> int:
        """How far `draw` moves the key."""
        return 2 * length * self.num_envs + 1

    def draw(self, key: Array, length: int, blocks: int = 1) -> tuple[Array, Drawn]:
        """The next key, and the randomness of `length` steps. The caller holds `blocks` of these at a time."""
        shape = length, self.num_envs
        following, keys = draw_keys(key, self.keys_for(length) - 1)
        resets, step_keys = keys.reshape(2, *shape, 2)
        if self.env.state_bytes * blocks * length * self.num_envs <= _RESETS_AHEAD_BYTES:
            resets = jax.vmap(jax.vmap(self.env.reset))(resets)
        return following, Drawn(self._draw_noise(key, shape), step_keys, resets)

    def take_steps(
        self, lanes: Lanes, drawn: Drawn, act: Act, wanted: Array = None
    ) -> tuple[Lanes, Transitions, Tally]:
        """`[N, T]` steps, and a tally `[T, N]` for each. With `wanted`, steps are masked out once finished episodes
        hold that many.
        """
        env, shape, ahead = self.env, drawn.step_keys.shape[:2], isinstance(drawn.resets, tuple)

        def one_step(carry: tuple[Lanes, Array], drawn: Drawn) -> tuple[Tree, Tree]:
            (lanes, wanted), (noise, step_keys, reset) = carry, drawn
            actions, memory = act(lanes.observations, noise, lanes.memory)
            outcome = jax.vmap(env.step)(step_keys, lanes.state, actions, lanes.lengths)
            ended = outcome.terminated | outcome.truncated
            after = Lanes(outcome.state, outcome.observation, lanes.returns + outcome.reward, lanes.lengths + 1, memory)

            def restarted() -> Lanes:
                state, observations = reset if ahead else jax.vmap(env.reset)(reset)
                return tree_where(ended, Lanes.starting(state, observations, memory), after)

            following = restarted() if ahead else jax.lax.cond(ended.any(), restarted, lambda: after)
            real = None
            if wanted is not None:
                real = jnp.full(self.num_envs, wanted > 0)
                following = tree_where(real, following, lanes)
                wanted -= (ended * after.lengths).sum(dtype=jnp.int32)
            flags = outcome.terminated, outcome.truncated
            step = Transitions(lanes.observations, actions, outcome.reward, *flags, outcome.observation, real)
            return (following, wanted), (step, after.returns, after.lengths, outcome.info)

        (lanes, _), (steps, returns, lengths, info) = jax.lax.scan(one_step, (lanes, wanted), drawn)
        mask = jnp.ones(shape, bool) if wanted is None else steps.mask
        ended = mask & (steps.terminated | steps.truncated)
        numbers = {"return": returns, "length": lengths} | {f"info/{name}": value for name, value in info.items()}
        sums = {name: jnp.where(ended, value, 0) for name, value in numbers.items()}
        tallies = Tally(
            jnp.int32(mask), jnp.int32(ended), sums, _faults(env.spaces, steps._replace(mask=mask), lengths)
        )
        return lanes, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), steps._replace(mask=mask)), tallies

    def blank_tally(self, *shape: int) -> Tally:
        zero, nothing = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.float32)
        sums = {"length": zero} | dict.fromkeys(["return", *(f"info/{x}" for x in self.env.info_names)], nothing)
        return Tally(zero, zero, sums, Fault(zero, zero, zero))


class DeviceBatchCollector(DeviceCollector, abc.ABC):
    """Hands its steps over as one batch for each update."""

    @abc.abstractmethod
    def collect(self, state: CollectorState, act: Act, active: Array, any_run: Callable[[Array], Array]) -> Collected:
        """Steps until there is enough for an update. Unless `active`, the state stays as it is.

        `any_run(flag)` tells whether the flag is set in any of the runs that share a `vmap`.
        """

    def _run_block(
        self, lanes: Lanes, key: Array, act: Act, length: int, wanted: Array = None
    ) -> tuple[Lanes, Array, Transitions, Tally]:
        key, drawn = self.draw(key, length)
        lanes, steps, tallies = self.take_steps(lanes, drawn, act, wanted)
        return lanes, key, steps, tallies.total()


class DeviceRolloutCollector(DeviceBatchCollector):
    """Fixed-horizon rollouts `[num_envs, length]`."""

    def __init__(self, env: CompiledEnv, num_envs: int, draw_noise: DrawNoise, length: int) -> None:
        super().__init__(env, num_envs, draw_noise)
        self._length = length
        self.most_steps = self.batch_steps = length * num_envs

    def collect(self, state: CollectorState, act: Act, active: Array, any_run: Callable[[Array], Array]) -> Collected:
        lanes, key, steps, tally = self._run_block(state.lanes, state.key, act, self._length)
        horizon = jnp.arange(self._length)[None] == self._length - 1
        batch = steps._replace(truncated=steps.truncated | (horizon & ~steps.terminated)).as_batch()
        state = tree_where(active, CollectorState(lanes, key, None), state)
        return Collected(state, batch, jnp.int32(self.most_steps), tally)


class DevicePathCollector(DeviceBatchCollector):
    """Collects until finished episodes hold `collect_steps` new steps. Open episodes carry over in the buffer."""

    def __init__(
        self,
        env: CompiledEnv,
        num_envs: int,
        draw_noise: DrawNoise,
        *,
        collect_steps: int,
        buffer_size: int,
        keep: bool,
        padded: bool,
    ) -> None:
        super().__init__(env, num_envs, draw_noise)
        if env.time_limit is None:
            raise InputError("whole paths of a compiled environment need a time limit; set max_episode_steps")
        self._limit, self._collect_steps, self._keep = env.time_limit, collect_steps, keep
        each, least = -(-collect_steps // num_envs), device_buffer.least_lane_size(self._limit)
        self._block, self.most_steps = min(each, _LONGEST_BLOCK), num_envs * (each + self._limit)
        # Without `keep` nothing may be evicted, even from a lane whose episodes are all of one step and two slots.
        self._lane_size = buffer_size // num_envs if keep else 2 * each + 2 * least
        if self._lane_size < least:
            raise InputError(
                f"agent.buffer_size={buffer_size} is too small for two episodes of {self._limit} steps in each of "
                f"{num_envs} environments; raise it to at least {least * num_envs}, or lower num_envs or "
                "max_episode_steps"
            )
        self._require_room_for(self._lane_size * num_envs, 1)
        self.batch_steps = buffer_size if keep else self.most_steps
        self._rows = batch_shape(self.batch_steps, self._limit, padded) if padded else None

    def init(self, key: Array) -> CollectorState:
        spaces, sizes = self.env.spaces, {"lane_size": self._lane_size, "max_path_steps": self._limit}
        buffer = device_buffer.init(spaces.blank_observations(), spaces.coding.blank(), lanes=self.num_envs, **sizes)
        return super().init(key)._replace(buffer=buffer)

    def collect(self, state: CollectorState, act: Act, active: Array, any_run: Callable[[Array], Array]) -> Collected:
        carried = state.buffer.open_steps

        def wanted(tally: Tally) -> Array:
            return jnp.where(active & (tally.fault.kind == 0), self._collect_steps - tally.sums["length"], 0)

        def add_block(carry: tuple[CollectorState, Tally]) -> tuple[CollectorState, Tally]:
            (lanes, key, buffer), tally = carry
            lanes, next_key, steps, block = self._run_block(lanes, key, act, self._block, wanted(tally))
            key = jnp.where(wanted(tally) > 0, next_key, key)
            return CollectorState(lanes, key, device_buffer.add_steps(buffer, steps)), tally.plus(block)

        start = state, self.blank_tally()
        # One condition for all runs: a condition of its own would make `vmap` copy each run's buffer every time round.
        state, tally = jax.lax.while_loop(lambda carry: any_run(wanted(carry[1]) > 0), add_block, start)
        newest = carried + tally.steps // self.num_envs - state.buffer.open_steps
        batch = device_buffer.to_batch(state.buffer, self.batch_steps, newest)
        if self._rows is not None:
            batch = _pad_rows(batch, *self._rows)
        if not self._keep:
            state = state._replace(buffer=device_buffer.clear(state.buffer))
        return Collected(state, batch, tally.sums["length"], tally)


def key_after(key: Array, counts: Array) -> Array:
    """The keys `[..., 2]` that lie `counts [...]` places on.

    Threefry is built so that consecutive keys give independent streams (Salmon et al., 2011), and counting is far
    cheaper to compile and to run than `jax.random.split`.
    """
    low = key[1] + jnp.uint32(counts)
    return jnp.stack([key[0] + (low < key[1]), low], axis=-1)


def draw_keys(key: Array, count: int) -> tuple[Array, Array]:
    """The next key, and `count` keys `[count, 2]` that lie between the two."""
    keys = key_after(key, jnp.arange(1, count + 2))
    return keys[-1], keys[:-1]


def finite_rows(tree: Tree, leading: int) -> Array:
    """Whether everything is finite, for each index into the first `leading` axes."""
    parts = [leaf.reshape(*leaf.shape[:leading], -1) for leaf in jax.tree.leaves(tree)]
    floats = [part for part in parts if jnp.issubdtype(part.dtype, jnp.inexact)]
    return jnp.isfinite(jnp.concatenate(floats or parts[:1], axis=-1)).all(-1)


def _faults(spaces: Spaces, steps: Transitions, lengths: Array) -> Fault:
    """Of each of `[T, N]` steps."""
    before, after = finite_rows(steps.observations, 2), finite_rows(steps.next_observations, 2)
    kinds = steps.mask * jnp.where(before & ~jnp.isfinite(steps.rewards), 1, jnp.where(before & after, 0, 2))
    if spaces.masked:
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps.observations)
        stuck = steps.mask & before & ~allows_an_action(spaces, flat).reshape(kinds.shape)
        kinds, before = jnp.where(stuck, FAULTS.index("mask"), kinds), before & ~stuck
    return Fault(*map(jnp.int32, (kinds, jnp.indices(kinds.shape)[1], lengths - ~before)))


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
