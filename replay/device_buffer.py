"""The path buffer as a pytree, for use inside `jit`, `scan` and `vmap`.

Each environment has a lane: a ring of slots with the host buffer's rules. A path of T steps takes T + 1 slots, the
last for its final observation, and the oldest paths are evicted whole. Only finished paths are read.

Every function returns a new buffer. Donate the old one to `jit`, or carry it through a `scan`, and the update is
made in place; then no function but `to_batch` costs more in a larger buffer. Within one compiled step, add first and
sample after: XLA copies an array that is read and then overwritten, unless the write depends on the read.
"""

import dataclasses
import functools
import numbers
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.settings import whole_number
from ..utils.trees import Tree
from .batch import PathBatch
from .storage.ring import ring_distance, ring_slots
from .trajectory import Path
from .windows import Starts, Windows, checked_sizes, windows_from

__all__ = [
    "DeviceBuffer",
    "Transitions",
    "add_path",
    "add_steps",
    "can_sample",
    "clear",
    "end_paths",
    "init",
    "paths",
    "sample_paths",
    "sample_steps",
    "sample_windows",
    "to_batch",
]

MAX_SLOTS = 2**30
"""In all lanes together: positions are int32."""

TERMINATED, TRUNCATED = 1, 2


class Transitions(NamedTuple):
    """Steps, as arrays with the same leading axes, such as `[lanes, T]`.

    Attributes:
        observations, actions: trees of arrays.
        rewards: what each action earned.
        terminated, truncated: whether the step ends its episode, and how.
        next_observations: what each step led to, before any reset.
        mask: steps where it is false do not exist. None means that all do.
    """

    observations: Tree
    actions: Tree
    rewards: Array
    terminated: Array
    truncated: Array
    next_observations: Tree
    mask: Array = None

    def as_batch(self) -> PathBatch:
        """For `[B, T]` steps whose paths all end within their row."""
        mask, flags = self.mask.astype(jnp.float32), (self.terminated, self.truncated)
        return PathBatch(self.observations, self.actions, self.rewards, mask, *flags, self.next_observations)

    def checked(self, lanes: int, observations: Tree, actions: Tree, leading: int) -> "Transitions":
        """These steps `[lanes, T, ...]` in the dtypes of a buffer's arrays, whose rows start after `leading` axes.

        A wrong shape would broadcast, and a wrong kind would lose fractions.
        """
        shape = np.shape(self.rewards)
        if len(shape) != 2 or shape[0] != lanes:
            raise InputError(f"the rewards have shape {shape}; give steps as [{lanes} lanes, T, ...]")

        def convert(name: str, stored: Array, given: Array) -> Array:
            wanted = (*shape, *stored.shape[leading:])
            if given.shape != wanted:
                raise InputError(f"{name} has shape {given.shape}; give {wanted}, to match the rewards and the buffer")
            if not (jnp.issubdtype(stored.dtype, jnp.floating) or np.can_cast(given.dtype, stored.dtype)):
                raise InputError(f"{name} is {given.dtype}, which the buffer's {stored.dtype} cannot hold; convert one")
            return given.astype(stored.dtype)

        flag, number = jax.ShapeDtypeStruct((), bool), jax.ShapeDtypeStruct((), np.float32)
        mask = jnp.ones(shape, bool) if self.mask is None else self.mask
        like = Transitions(observations, actions, number, flag, flag, observations, flag)
        fields = []
        for name, stored, given in zip(self._fields, like, self._replace(mask=mask), strict=True):
            given = jnp.asarray(given) != 0 if stored is flag else given
            given = jax.tree.map(jnp.asarray, given, is_leaf=lambda node: isinstance(node, list))
            if (nesting := jax.tree.structure(given)) != (wanted := jax.tree.structure(stored)):  # type: ignore[operator]
                raise InputError(f"{name} is nested as {nesting}; give {wanted}")
            fields.append(jax.tree.map(functools.partial(convert, name), stored, given))
        return Transitions(*fields)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceBuffer:
    """A path buffer as a pytree. Make one with `init`. Fields other than these are private.

    Attributes:
        head, tail: `[lanes]`, the next slot to write and the first slot of the oldest path.
        num_paths, num_steps: `[lanes]`, counting finished paths.
        open_steps: `[lanes]`, the steps of the path that is still being written.
    """

    head: Array
    num_paths: Array
    num_steps: Array
    open_steps: Array
    # By slot, [lanes, lane_size, ...].
    observations: Tree
    actions: Tree
    rewards: Array
    ends: Array
    # Two more rings list the slots of paths' starts and of steps, so that the n-th of either is one look-up.
    path_starts: Array
    path_tail: Array
    step_slots: Array
    step_head: Array
    latest_observations: Tree
    max_path_steps: int = dataclasses.field(metadata={"static": True})

    @property
    def lanes(self) -> int:
        return self.rewards.shape[-2]

    @property
    def lane_size(self) -> int:
        return self.rewards.shape[-1]

    @property
    def tail(self) -> Array:
        return ring_distance(self.num_steps + self.num_paths + self.open_steps, self.head, self.lane_size)


def init(observation: Tree, action: Tree, *, lane_size: int, max_path_steps: int, lanes: int = 1) -> DeviceBuffer:
    """Makes an empty buffer.

    Args:
        observation, action: one example of each, with no leading axis. They set the nesting, shapes and dtypes.
        lane_size: the slots of each lane, at least `2 * (max_path_steps + 1)`.
        max_path_steps: the length at which a path is truncated, and to which sampled paths are padded.
        lanes: one for each environment.

    Returns:
        A `DeviceBuffer`.

    Examples:
        >>> buffer = init(0.0, 0, lane_size=20, max_path_steps=4)
        >>> buffer = jax.jit(add_path)(buffer, Path(np.zeros(3), np.zeros(2, int), np.ones(2), terminated=True))
        >>> jax.jit(sample_paths, static_argnums=2)(buffer, jax.random.key(0), 1).rewards.tolist()
        [[1.0, 1.0, 0.0, 0.0]]
    """
    lanes, lane_size = whole_number("lanes", lanes, least=1), whole_number("lane_size", lane_size, least=1)
    max_path_steps = whole_number("max_path_steps", max_path_steps, least=1)
    if lane_size < (least := least_lane_size(max_path_steps)):
        raise InputError(f"lane_size={lane_size} cannot hold two paths of {max_path_steps} steps; use {least} or more")
    if lanes * lane_size > MAX_SLOTS:
        raise InputError(f"{lanes} lanes of {lane_size} slots are above the limit of {MAX_SLOTS} in all; use fewer")

    counters = ("head", "num_paths", "num_steps", "open_steps", "path_tail", "step_head")
    return DeviceBuffer(
        **{name: jnp.zeros(lanes, jnp.int32) for name in counters},
        observations=allocate(observation, lanes, lane_size),
        actions=allocate(action, lanes, lane_size),
        rewards=jnp.zeros((lanes, lane_size), jnp.float32),
        ends=jnp.zeros((lanes, lane_size), jnp.int8),
        path_starts=jnp.zeros((lanes, lane_size), jnp.int32),
        step_slots=jnp.zeros((lanes, lane_size), jnp.int32),
        latest_observations=allocate(observation, lanes),
        max_path_steps=max_path_steps,
    )


def allocate(example: Tree, *leading: int) -> Tree:
    """Zeroed device arrays `[*leading, ...]` for rows like one `example`."""
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *jnp.shape(leaf)), jnp.result_type(leaf)), example)


def least_lane_size(max_path_steps: int) -> int:
    """Room for a finished path beside the one that is being written."""
    return 2 * (max_path_steps + 1)


def add_steps(buffer: DeviceBuffer, steps: Transitions) -> DeviceBuffer:
    """Appends steps to every lane. Paths go on from one call to the next until a step ends them.

    Args:
        buffer: the buffer.
        steps: `[lanes, T, ...]`. A path that reaches `max_path_steps` is truncated there, and its next step starts
            another.

    Returns:
        The new buffer.
    """
    return _add(buffer, jnp.arange(buffer.lanes), steps)


def add_path(buffer: DeviceBuffer, path: Path, length: Array = None, lane: Array = 0) -> DeviceBuffer:
    """Appends one whole path, after truncating the lane's open one.

    Args:
        buffer: the buffer.
        path: padded to T steps.
        length: how many of them are real; by default all.
        lane: where it goes.

    Returns:
        The new buffer.
    """
    if isinstance(lane, numbers.Integral) and not 0 <= int(lane) < buffer.lanes:
        raise InputError(f"there is no lane {lane}; use 0 to {buffer.lanes - 1}")
    padded = len(path.rewards)
    if isinstance(length, numbers.Integral) and not 0 <= int(length) <= padded:
        raise InputError(f"length={length} is not allowed; the path has room for 0 to {padded} steps")
    length = padded if length is None else jnp.minimum(length, padded)
    last, terminated = jnp.arange(padded) == length - 1, jnp.asarray(path.terminated, bool)
    before, after = (jax.tree.map(lambda x, at=at: x[at], path.observations) for at in (slice(-1), slice(1, None)))
    steps = Transitions(before, path.actions, path.rewards, last & terminated, last, after, jnp.arange(padded) < length)
    lanes = jnp.reshape(lane, 1)
    return _add(_end_paths(buffer, lanes, True), lanes, jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], steps))


def end_paths(buffer: DeviceBuffer, where: Array = True) -> DeviceBuffer:
    """Truncates the open paths: call it when you reset an environment yourself.

    Args:
        buffer: the buffer.
        where: `[lanes]`, the lanes to truncate; by default all.

    Returns:
        The new buffer.
    """
    return _end_paths(buffer, jnp.arange(buffer.lanes), where)


def clear(buffer: DeviceBuffer) -> DeviceBuffer:
    """Forgets the finished paths.

    Args:
        buffer: from `init`.

    Returns:
        The buffer with only its open paths.
    """
    return dataclasses.replace(buffer, num_paths=0 * buffer.num_paths, num_steps=0 * buffer.num_steps)


def can_sample(buffer: DeviceBuffer) -> Array:
    """Whether a path has finished. Until then, samples are all masked out.

    Args:
        buffer: from `init`.

    Returns:
        A bool scalar.
    """
    return buffer.num_paths.sum() > 0


def sample_steps(buffer: DeviceBuffer, key: Array, count: int) -> Transitions:
    """Draws steps of finished paths uniformly, with replacement.

    Args:
        buffer: the buffer.
        key: a JAX random key.
        count: how many; static under `jit`.

    Returns:
        `Transitions` of arrays `[count, ...]`, whose mask is false until `can_sample`.
    """
    lanes, ranks = _draw(buffer.num_steps, key, count)
    return _read(buffer, lanes, _slots_of_steps(buffer, lanes, ranks), jnp.full(count, can_sample(buffer)))


def sample_paths(buffer: DeviceBuffer, key: Array, count: int) -> PathBatch:
    """Draws finished paths with replacement. Each is as likely, whatever its length.

    Args:
        buffer: the buffer.
        key: a JAX random key.
        count: how many; static under `jit`.

    Returns:
        A `PathBatch` of arrays `[count, max_path_steps, ...]`, padded with zeros.
    """
    lanes, ranks = _draw(buffer.num_paths, key, count)
    starts, sizes = _spans(buffer, lanes[:, None], ranks[:, None])
    offsets = jnp.arange(buffer.max_path_steps)[None]
    real = (offsets < sizes - 1) & can_sample(buffer)
    return _read(buffer, lanes[:, None], (starts + offsets) % buffer.lane_size, real).as_batch()


def sample_windows(buffer: DeviceBuffer, key: Array, count: int, length: int, *, back: bool = True) -> Windows:
    """Draws runs of consecutive steps. Each starts at any step of a finished path, and stops at that path's end.

    Args:
        buffer: the buffer.
        key: a JAX random key.
        count, length: how many, and to which length each is padded; static under `jit`.
        back: put the padding after the steps; False puts it before. Static too.

    Returns:
        `Windows` of arrays `[count, length, ...]`, whose mask is 0 until `can_sample`.
    """
    count, length = checked_sizes(count, length)
    lanes, ranks = (column[:, None] for column in _draw(buffer.num_steps, key, count))
    span = jnp.arange(buffer.max_path_steps, dtype=jnp.int32)[None]
    later, earlier = (_slots_of_steps(buffer, lanes, near) for near in (ranks + span, ranks - span - 1))
    ends = buffer.ends[lanes, later]
    left = ((ends != 0).argmax(axis=1) + 1) * can_sample(buffer)
    starts = Starts(
        timestep=((buffer.ends[lanes, earlier] != 0) | (span >= ranks)).argmax(axis=1),
        left=left,
        return_to_go=jnp.where(span < left[:, None], buffer.rewards[lanes, later], 0).sum(axis=1),
        terminated=((span == left[:, None] - 1) & (ends == TERMINATED)).any(axis=1),
    )
    return windows_from(starts, lambda offsets: _read(buffer, lanes, later[:, :1] + offsets, True)[:3], length, back)


def to_batch(buffer: DeviceBuffer, length: int | None = None, newest: Array = 0) -> PathBatch:
    """Packs every finished path into one row: lane after lane, oldest first.

    Args:
        buffer: the buffer.
        length: by default enough for a full buffer. Steps beyond a shorter one are left out.
        newest: `[lanes]`, how many of each lane's newest steps go at the end, where `Progress.new_steps` expects
            them. They must be whole paths.

    Returns:
        A `PathBatch` of arrays `[1, length, ...]`.
    """
    places = jnp.arange(buffer.lanes * (buffer.lane_size - 1) if length is None else length)[None]
    older = jnp.maximum(buffer.num_steps - newest, 0)
    parts, ranks = _locate(jnp.concatenate([older, buffer.num_steps - older]), places)
    lanes = parts % buffer.lanes
    slots = _slots_of_steps(buffer, lanes, ranks + jnp.where(parts >= buffer.lanes, older[lanes], 0))
    return _read(buffer, lanes, slots, places < buffer.num_steps.sum()).as_batch()


def paths(buffer: DeviceBuffer) -> Iterator[Path]:
    """Copies the finished paths out. Not for use under `jit`.

    Args:
        buffer: from `init`.

    Returns:
        An iterator of NumPy `Path`s, lane after lane and oldest first.
    """
    for lane in range(buffer.lanes):
        stored = jax.tree.map(lambda leaf, lane=lane: np.asarray(leaf)[lane], buffer)
        for rank in range(stored.num_paths):
            start, following = stored.path_starts.take(stored.path_tail + rank + np.arange(2), mode="wrap")
            slots = ring_slots(start, ring_distance(start, following, buffer.lane_size), buffer.lane_size)
            observations, (actions, rewards) = (
                jax.tree.map(lambda leaf, at=at: leaf[at], tree)
                for tree, at in ((stored.observations, slots), ((stored.actions, stored.rewards), slots[:-1]))
            )
            yield Path(observations, actions, rewards, bool(stored.ends[slots[-2]] == TERMINATED))


def _add(buffer: DeviceBuffer, lanes: Array, steps: Transitions) -> DeviceBuffer:
    steps = steps.checked(len(lanes), buffer.observations, buffer.actions, leading=2)
    length = steps.rewards.shape[1]
    most = (buffer.lane_size - buffer.max_path_steps) // 2  # so that a write never laps itself or the open path
    if length <= most:
        return _write(buffer, lanes, steps) if length else buffer

    def in_pieces(leaf: Array) -> Array:
        leaf = jnp.pad(leaf, [(0, 0), (0, -length % most), *[(0, 0)] * (leaf.ndim - 2)])
        return leaf.reshape(len(leaf), -1, most, *leaf.shape[2:]).swapaxes(0, 1)

    return jax.lax.scan(lambda b, piece: (_write(b, lanes, piece), None), buffer, jax.tree.map(in_pieces, steps))[0]


def _write(buffer: DeviceBuffer, lanes: Array, steps: Transitions) -> DeviceBuffer:
    real, rows = steps.mask, lanes[:, None]
    taken = jnp.cumsum(real, axis=1, dtype=jnp.int32)
    ended = real & (steps.terminated | steps.truncated)
    # Each step's number in its episode: how many steps were taken since the last end before it.
    earlier = -buffer.open_steps[rows]
    origins = jax.lax.cummax(jnp.concatenate([earlier, jnp.where(ended, taken, earlier)], axis=1), axis=1)
    last = ended | (real & ((taken - origins[:, :-1]) % buffer.max_path_steps == 0))
    closed = jnp.cumsum(last, axis=1, dtype=jnp.int32)
    slots = buffer.head[rows] + taken - 1 + closed - last
    ends = jnp.where(last, jnp.where(steps.terminated, TERMINATED, TRUNCATED), 0).astype(jnp.int8)
    put = functools.partial(_put, rows, buffer.lane_size)

    def latest(old: Array, new: Array) -> Array:
        where = jnp.where(taken[:, -1] > 0, lanes, buffer.lanes)
        return old.at[where].set(new[jnp.arange(len(lanes)), taken.argmax(axis=1)], mode="drop")

    observations = put(buffer.observations, slots, real, steps.observations)
    buffer = dataclasses.replace(
        buffer,
        observations=put(observations, slots + 1, last, steps.next_observations),
        actions=put(buffer.actions, slots, real, steps.actions),
        rewards=put(buffer.rewards, slots, real, steps.rewards),
        ends=put(buffer.ends, slots, real, ends),
        path_starts=put(buffer.path_starts, _path_head(buffer)[rows] + closed, last, (slots + 2) % buffer.lane_size),
        step_slots=put(buffer.step_slots, buffer.step_head[rows] + taken - 1, real, slots % buffer.lane_size),
        latest_observations=jax.tree.map(latest, buffer.latest_observations, steps.next_observations),
    )
    still_open = (taken[:, -1] - origins[:, -1]) % buffer.max_path_steps
    return _count_and_evict(buffer, lanes, taken[:, -1], closed[:, -1], still_open, most_evicted=real.shape[1])


def _end_paths(buffer: DeviceBuffer, lanes: Array, where: Array) -> DeviceBuffer:
    rows, cut = lanes[:, None], jnp.asarray(where, bool) & (buffer.open_steps[lanes] > 0)
    head, put = buffer.head[rows], functools.partial(_put, rows, buffer.lane_size)
    finals = jax.tree.map(lambda leaf: leaf[rows], buffer.latest_observations)
    buffer = dataclasses.replace(
        buffer,
        observations=put(buffer.observations, head, cut[:, None], finals),
        ends=put(buffer.ends, head - 1, cut[:, None], jnp.int8(TRUNCATED)),
        path_starts=put(buffer.path_starts, _path_head(buffer)[rows] + 1, cut[:, None], (head + 1) % buffer.lane_size),
    )
    return _count_and_evict(buffer, lanes, 0, cut, jnp.where(cut, 0, buffer.open_steps[lanes]), most_evicted=1)


def _put(rows: Array, size: int, rings: Tree, places: Array, where: Array, values: Tree) -> Tree:
    places = jnp.where(where, places % size, size)
    return jax.tree.map(
        lambda ring, value: ring.at[rows, places].set(value.astype(ring.dtype), mode="drop"), rings, values
    )


def _count_and_evict(
    buffer: DeviceBuffer, lanes: Array, steps: Array, ended: Array, still_open: Array, most_evicted: int
) -> DeviceBuffer:
    """Moves the heads past `steps` steps and `ended` final observations, and drops the paths they overwrote."""
    num_paths = buffer.num_paths[lanes] + ended
    num_steps = buffer.num_steps[lanes] + buffer.open_steps[lanes] + steps - still_open
    overflow = num_steps + num_paths + still_open - buffer.lane_size
    # At least two: XLA would move a read of one past the next write, and copy the ring to allow that.
    sizes = _spans(buffer, lanes[:, None], jnp.arange(max(most_evicted, 2))[None])[1]
    evicted = jnp.cumsum(sizes, axis=1) - sizes < overflow[:, None]
    counters = {
        "head": (buffer.head[lanes] + steps + ended) % buffer.lane_size,
        "path_tail": (buffer.path_tail[lanes] + evicted.sum(axis=1)) % buffer.lane_size,
        "step_head": (buffer.step_head[lanes] + steps) % buffer.lane_size,
        "num_paths": num_paths - evicted.sum(axis=1),
        "num_steps": num_steps - (evicted * (sizes - 1)).sum(axis=1),
        "open_steps": still_open,
    }
    updated = {name: getattr(buffer, name).at[lanes].set(jnp.int32(new)) for name, new in counters.items()}
    return dataclasses.replace(buffer, **updated)


def _path_head(buffer: DeviceBuffer) -> Array:
    """Derived, not stored: a write that depends on the last eviction's reads lets XLA skip a copy of the ring."""
    return buffer.path_tail + buffer.num_paths


def _spans(buffer: DeviceBuffer, lanes: Array, ranks: Array) -> tuple[Array, Array]:
    """The first slot and the number of slots of each lane's `ranks`-th oldest path."""
    entries = buffer.path_tail[lanes] + ranks
    starts, following = (buffer.path_starts[lanes, (entries + ahead) % buffer.lane_size] for ahead in (0, 1))
    return starts, ring_distance(starts, following, buffer.lane_size)


def _slots_of_steps(buffer: DeviceBuffer, lanes: Array, ranks: Array) -> Array:
    oldest = buffer.step_head - buffer.open_steps - buffer.num_steps
    return buffer.step_slots[lanes, (oldest[lanes] + ranks) % buffer.lane_size]


def _locate(sizes: Array, places: Array) -> tuple[Array, Array]:
    """With parts of `sizes` laid end to end: the part that each of `places` is in, and how far in."""
    ends = jnp.cumsum(sizes)
    method = "compare_all" if len(sizes) <= 16 else "scan_unrolled"
    parts = jnp.minimum(jnp.searchsorted(ends, places, side="right", method=method), len(sizes) - 1)
    return parts, places - (ends - sizes)[parts]


def _draw(sizes: Array, key: Array, count: int) -> tuple[Array, Array]:
    return _locate(sizes, jax.random.randint(key, (count,), 0, sizes.sum()))


def _read(buffer: DeviceBuffer, lanes: Array, slots: Array, real: Array) -> Transitions:
    def take(rings: Tree, places: Array) -> Tree:
        places = jnp.where(real, places % buffer.lane_size, buffer.lane_size)
        return jax.tree.map(lambda ring: ring.at[lanes, places].get(mode="fill", fill_value=0), rings)

    observations, actions, rewards, ends = take(
        (buffer.observations, buffer.actions, buffer.rewards, buffer.ends), slots
    )
    following = take(buffer.observations, slots + 1)
    return Transitions(observations, actions, rewards, ends == TERMINATED, ends == TRUNCATED, following, real)
