"""The path buffer: a ring of whole episodes."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..utils.arrays import as_floating
from ..utils.errors import InputError
from ..utils.io.files import Format, PathLike
from ..utils.seeding import generator_from_state
from ..utils.spans import span_indices
from ..utils.trees import Tree, all_finite, tree_leaves
from .storage.arrays import allocate, as_rows, conform, take_rows
from .storage.ring import ring_distance, ring_slots, ring_write
from .storage.summaries import Summarized, episode_facts, span_sums, storage_facts
from .trajectory import Path, Trajectory
from .windows import Starts, Windows, checked_sizes, windows_from

__all__ = ["ReplayBuffer"]

FILE_FORMAT = Format("pathrl path buffer", 1)
_COUNTERS = ("buffer_head", "buffer_tail", "num_paths", "total_count")


class ReplayBuffer(Summarized):
    """A replay buffer of whole episodes: a ring with one slot for each state, whose oldest paths are evicted whole.

    Slot i holds a state, the action taken there and the reward that action earned. A path of n states takes n
    consecutive slots and may wrap round the end; its final slot holds only an observation. Queries about slots
    take an int, a list or an array, and answer in kind.

    Args:
        buffer_size: the number of slots.
        seed: a number or a NumPy generator, for `sample` and `sample_windows`.

    Attributes:
        buffer_head: the next slot to write.
        buffer_tail: the first slot of the oldest path; -1 when empty.
        num_paths: the paths held.
        total_count: the states ever stored.
        buffers: the arrays `[buffer_size, ...]` by storage key; None until the first path sets their shapes.

    Examples:
        >>> buffer = ReplayBuffer(10)
        >>> path = Path(np.zeros((4, 2)), actions=np.zeros(3, int), rewards=np.ones(3), terminated=True)
        >>> [buffer.store(path) for _ in range(3)]
        [0, 4, 8]
        >>> buffer.num_paths, buffer.get_unrolled_indices()
        (2, [4, 5, 6, 7, 8, 9, 0, 1])
    """

    OBSERVATIONS_KEY = "observations"
    ACTIONS_KEY = "actions"
    REWARDS_KEY = "rewards"
    LOGPS_KEY = "logps"
    TERMINATE_KEY = "terminate"
    PATH_START_KEY = "path_start"
    PATH_END_KEY = "path_end"
    LOGPS_KEY_TRAJ = "log_prob_actions"
    INVALID_IDX = -1

    def __init__(self, buffer_size: int, seed: int | np.random.Generator | None = None) -> None:
        whole = isinstance(buffer_size, numbers.Real) and not isinstance(buffer_size, bool)
        if not (whole and 0 < buffer_size < 2**31 and buffer_size == int(buffer_size)):
            raise InputError(f"buffer_size must be a positive whole number below 2**31, not {buffer_size!r}")
        self.buffer_size = int(buffer_size)
        self.buffer_head = 0
        self.buffer_tail = self.INVALID_IDX
        self.num_paths = 0
        self.total_count = 0
        self.buffers: dict[str, Tree] | None = None
        self._generator = np.random.default_rng(seed)

    # Writing

    def store(self, path: Trajectory | Path) -> int:
        """Writes a path at the head, evicting every path that it overlaps.

        Args:
            path: an episode. Of a trajectory, the processed rewards are stored, or the raw ones if it has no others.

        Returns:
            Its first slot. -1, with no change, if it has fewer than 2 states or a non-finite observation, action or
            reward.

        Raises:
            ValueError: before any change, if it is too long or unlike the paths already stored.
        """
        if not isinstance(path, Trajectory):
            info = {self.LOGPS_KEY_TRAJ: path.logps}
            return self.store_np(
                len(path.rewards), path.observations, path.actions, path.rewards, info, path.terminated
            )
        if path.num_time_steps < 2:
            return self.INVALID_IDX
        steps = path.time_steps
        processed = any(step.processed_reward is not None for step in steps[1:])
        logps = [(step.info or {}).get(self.LOGPS_KEY_TRAJ) for step in steps[:-1]]
        return self.store_np(
            len(steps) - 1,
            path.observations_np,
            path.actions_np,
            path.rewards_np if processed else path.raw_rewards_np,
            None if all(logp is None for logp in logps) else {self.LOGPS_KEY_TRAJ: logps},
            terminal=path.done and not path.last_time_step.truncated,
        )

    def store_np(
        self,
        n: int,
        observations: Tree,
        actions: Tree,
        rewards: Any,
        info: Mapping[str, Any] | None,
        terminal: bool = False,
    ) -> int:
        """Does what `store` does, from arrays.

        Args:
            n: the number of actions.
            observations: a tree of arrays `[n + 1, ...]`.
            actions: a tree of arrays `[n, ...]`.
            rewards: `[n]`.
            info: None, or a mapping with log-probabilities under `LOGPS_KEY_TRAJ`: `[n, ...]`, or a table
                `[n, controls, choices]` of which the taken actions' entries are kept.
            terminal: whether the last observation is a terminal state.

        Returns:
            The path's first slot, or -1.
        """
        if n < 1:
            return self.INVALID_IDX
        if n + 1 > self.buffer_size:
            raise ValueError(
                f"a path of {n + 1} states does not fit in {self.buffer_size} slots; "
                f"use a buffer_size of at least {n + 1}"
            )
        rows = {
            self.OBSERVATIONS_KEY: as_rows("observations", observations, n + 1),
            self.ACTIONS_KEY: as_rows("actions", actions, n),
            self.REWARDS_KEY: as_rows("rewards", np.asarray(rewards), n),
        }
        if rows[self.REWARDS_KEY].ndim != 1:
            raise ValueError(f"rewards must have shape ({n},), not {rows[self.REWARDS_KEY].shape}")
        if not all(map(all_finite, rows.values())):
            return self.INVALID_IDX
        logps = (info or {}).get(self.LOGPS_KEY_TRAJ)
        if logps is not None:
            rows[self.LOGPS_KEY] = _taken_logps(as_rows("logps", np.asarray(logps), n), rows[self.ACTIONS_KEY])
        if self.buffers is None:
            self.init_buffers(**rows)
        rows = {key: conform(key, self.get_all(key), given) for key, given in rows.items()}
        return self._write(n, {self.LOGPS_KEY: 0, **rows}, bool(terminal))

    def init_buffers(self, observations: Tree, actions: Tree, rewards: Any, logps: Any = None) -> None:
        """Allocates `buffers` for rows like these.

        Args:
            observations, actions, rewards: examples, `[n, ...]` each.
            logps: likewise; by default they are float32 numbers.
        """
        if self.num_paths:
            raise ValueError(f"the buffer holds {self.num_paths} paths; call clear() before init_buffers()")
        examples = {
            self.OBSERVATIONS_KEY: as_rows("observations", observations),
            self.ACTIONS_KEY: as_rows("actions", actions),
            self.REWARDS_KEY: as_floating(np.asarray(rewards)),
            self.LOGPS_KEY: np.zeros(1, np.float32) if logps is None else as_floating(np.asarray(logps)),
            self.TERMINATE_KEY: np.zeros(1, np.int8),
            self.PATH_START_KEY: np.zeros(1, np.int32),
            self.PATH_END_KEY: np.zeros(1, np.int32),
        }
        self.buffers = allocate(examples, self.buffer_size)
        self._free(0, self.buffer_size)

    def clear(self) -> None:
        """Frees every slot. `total_count` is kept."""
        if self.num_paths:
            self._free(self.buffer_tail, self.get_current_size())
        self.buffer_head, self.buffer_tail, self.num_paths = 0, self.INVALID_IDX, 0

    def _write(self, steps: int, rows: dict[str, Tree], terminal: bool) -> int:
        start, states = self.buffer_head, steps + 1
        end = (start + steps) % self.buffer_size
        while self.buffer_size - self.get_current_size() < states:
            self._evict_oldest()
        for key, given in rows.items():
            ring_write(self.get_all(key), start, states if key == self.OBSERVATIONS_KEY else steps, given)
        for array in tree_leaves(tuple(self.get_all(key) for key in rows if key != self.OBSERVATIONS_KEY)):
            array[end] = 0
        self._label(start, states, first=start, last=end, terminal=terminal)
        if not self.num_paths:
            self.buffer_tail = start
        self.buffer_head = (end + 1) % self.buffer_size
        self.num_paths += 1
        self.total_count += states
        return start

    def _evict_oldest(self) -> None:
        end = int(self.get_all(self.PATH_END_KEY)[self.buffer_tail])
        self._free(self.buffer_tail, ring_distance(self.buffer_tail, end, self.buffer_size) + 1)
        self.num_paths -= 1
        self.buffer_tail = (end + 1) % self.buffer_size if self.num_paths else self.INVALID_IDX

    def _free(self, start: int, count: int) -> None:
        self._label(start, count, first=self.INVALID_IDX, last=self.INVALID_IDX, terminal=False)

    def _label(self, start: int, count: int, first: int, last: int, terminal: bool) -> None:
        ring_write(self.get_all(self.PATH_START_KEY), start, count, first)
        ring_write(self.get_all(self.PATH_END_KEY), start, count, last)
        ring_write(self.get_all(self.TERMINATE_KEY), start, count, terminal)

    # Reading

    def get_all(self, key: str) -> Tree:
        """Reads a whole column.

        Args:
            key: one of the seven storage keys, such as `OBSERVATIONS_KEY`.

        Returns:
            The array `[buffer_size, ...]` itself, or a tree of them.
        """
        if self.buffers is None:
            raise ValueError("the buffer is empty; store a path first")
        if key not in self.buffers:
            raise KeyError(f"no key {key!r} in the buffer; choose from {list(self.buffers)}")
        return self.buffers[key]

    def get(self, key: str, idx: Any) -> Tree:
        """Reads rows.

        Args:
            key: a storage key, such as `OBSERVATIONS_KEY`.
            idx: slots, of any shape.

        Returns:
            Copies `[*idx.shape, ...]`.
        """
        return take_rows(self.get_all(key), self._slots(idx))

    def get_current_size(self) -> int:
        """Occupied slots, final states included."""
        if not self.num_paths:
            return 0
        return ring_distance(self.buffer_tail, self.buffer_head, self.buffer_size) or self.buffer_size

    def get_unrolled_indices(self) -> list[int]:
        """Occupied slots, oldest first."""
        return self._unrolled().tolist()

    def get_valid_indices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lists the occupied slots, and which of them have an action.

        Returns:
            The n occupied slots, oldest first; a mask `[n]` that is False on final slots; and `[m, 2]`, the slot and
            the position in the first array of each of the rest.
        """
        idx = self._unrolled()
        valid = ~self.is_path_end(idx)
        return idx, valid, np.stack([idx[valid], np.flatnonzero(valid)], axis=1)

    def get_valid_idx(self) -> np.ndarray:
        """Occupied slots that are not final, ascending."""
        idx, valid, _ = self.get_valid_indices()
        return np.sort(idx[valid])

    def path_spans(self, idx: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Finds where paths lie.

        Args:
            idx: the slots of B whole paths; by default every path, oldest first.

        Returns:
            Each path's first slot `[B]`, and its number of states `[B]`.
        """
        if idx is None:
            starts = self._path_starts()
            return starts, self.get_pathlen(starts) + 1
        slots = self._slots(idx).reshape(-1)
        starts = slots[self.is_path_start(slots)]
        states = self.get_pathlen(starts) + 1
        if not np.array_equal(span_indices(starts, states) % self.buffer_size, slots):
            raise ValueError("idx must list whole stored paths, each from its first slot to its last")
        return starts, states

    def iterate_over_paths(self, idx: Any = None) -> Iterator[tuple[int, int]]:
        """Tells where each path lies in a list of slots.

        Args:
            idx: the slots of whole paths; by default all, oldest first.

        Returns:
            A half-open `(begin, end)` for each path, as positions in `idx`.
        """
        _, states = self.path_spans(idx)
        ends = np.cumsum(states)
        return zip((ends - states).tolist(), ends.tolist(), strict=True)

    def paths(self, idx: Any = None) -> Iterator[Path]:
        """Copies paths out.

        Args:
            idx: the slots of whole paths; by default all, oldest first.

        Returns:
            An iterator of `Path`s, as `store` and `pad_paths` take them.
        """
        for start, states in zip(*self.path_spans(idx), strict=True):
            slots = ring_slots(start, states, self.buffer_size)
            yield Path(
                observations=self.get(self.OBSERVATIONS_KEY, slots),
                actions=self.get(self.ACTIONS_KEY, slots[:-1]),
                rewards=self.get(self.REWARDS_KEY, slots[:-1]),
                terminated=self.is_terminal_state(slots[-1]),
                logps=self.get(self.LOGPS_KEY, slots[:-1]),
            )

    def sample(self, n: int, filter_end: bool = True) -> np.ndarray:
        """Draws slots uniformly, with replacement.

        Args:
            n: how many.
            filter_end: leave out final slots, which have no action.

        Returns:
            The slots `[n]`, for `get`.
        """
        if not self.num_paths:
            raise ValueError("cannot sample from an empty buffer; store a path first")
        slots, redraw = np.empty(n, np.int64), np.arange(n)
        # At most half of the slots are final, so this takes few rounds whatever the capacity.
        while len(redraw):
            offsets = self._generator.integers(self.get_current_size(), size=len(redraw))
            slots[redraw] = drawn = (self.buffer_tail + offsets) % self.buffer_size
            redraw = redraw[self.is_path_end(drawn) & filter_end]
        return slots

    def sample_windows(self, count: int, length: int, *, back: bool = True) -> Windows:
        """Draws runs of consecutive steps. Each starts at any step with equal chance, and stops at its path's end.

        Args:
            count: how many.
            length: to which each is padded.
            back: put the padding after the steps; False puts it before.

        Returns:
            `Windows` of arrays `[count, length, ...]`.
        """
        count, length = checked_sizes(count, length)
        slots, size = self.sample(count), self.buffer_size
        left = ring_distance(slots, self.get_path_end(slots), size)
        ahead, stops = self.get_all(self.REWARDS_KEY).take(span_indices(slots, left), mode="wrap"), np.cumsum(left)
        timesteps, to_go = ring_distance(self.get_path_start(slots), slots, size), span_sums(ahead, stops - left, stops)

        def read(offsets: np.ndarray) -> Any:
            keys = self.OBSERVATIONS_KEY, self.ACTIONS_KEY, self.REWARDS_KEY
            return tuple(self.get(key, (slots[:, None] + offsets) % size) for key in keys)

        return windows_from(Starts(timesteps, left, to_go, self.check_terminal_flag(slots, 1)), read, length, back)

    def _unrolled(self) -> np.ndarray:
        return ring_slots(max(self.buffer_tail, 0), self.get_current_size(), self.buffer_size)

    def _path_starts(self) -> np.ndarray:
        if not self.num_paths:
            return np.zeros(0, np.int64)
        starts = np.flatnonzero(self.get_all(self.PATH_START_KEY) == np.arange(self.buffer_size, dtype=np.int32))
        return np.roll(starts, -np.searchsorted(starts, self.buffer_tail))

    # Queries about slots

    def get_path_start(self, idx: Any) -> Any:
        """The first slot of the owning path; -1 for a free slot.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, self._labels(self.PATH_START_KEY, idx))

    def get_path_end(self, idx: Any) -> Any:
        """The last slot of the owning path; -1 for a free slot.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, self._labels(self.PATH_END_KEY, idx))

    def get_pathlen(self, idx: Any) -> Any:
        """The owning path's number of actions; 0 for a free slot.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        start, end = self._labels(self.PATH_START_KEY, idx), self._labels(self.PATH_END_KEY, idx)
        return _like_index(idx, ring_distance(start.astype(np.int64), end, self.buffer_size))

    def get_subpath_indices(self, i: int) -> list[int]:
        """The slots from `i` to the end of its path, inclusive.

        Args:
            i: an occupied slot.
        """
        if not self.is_valid_path(i):
            raise ValueError(f"slot {i} is free; choose one of get_unrolled_indices()")
        count = ring_distance(i, self.get_path_end(i), self.buffer_size) + 1
        return ring_slots(i, count, self.buffer_size).tolist()

    def is_valid_path(self, idx: Any) -> Any:
        """Whether a path occupies the slot.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, self._labels(self.PATH_START_KEY, idx) != self.INVALID_IDX)

    def is_path_start(self, idx: Any) -> Any:
        """Whether the slot is a path's first.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, self._labels(self.PATH_START_KEY, idx) == self._slots(idx))

    def is_path_end(self, idx: Any) -> Any:
        """Whether the slot is a path's last, which holds only an observation.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, self._labels(self.PATH_END_KEY, idx) == self._slots(idx))

    def is_terminal_state(self, idx: Any) -> Any:
        """Whether the slot is the last of a path that terminated.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        return _like_index(idx, np.logical_and(self.is_path_end(idx), self.check_terminal_flag(idx, 1)))

    def check_terminal_flag(self, idx: Any, flag: Any) -> Any:
        """Whether the slot's `terminate` equals `flag`.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
            flag: an int or an enum member.
        """
        return _like_index(idx, self._labels(self.TERMINATE_KEY, idx, free=0) == getattr(flag, "value", flag))

    def get_prev_idx(self, idx: Any) -> Any:
        """The slot before, stopping at the path's first.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        slots = self._slots(idx)
        return _like_index(idx, np.where(self.is_path_start(slots), slots, (slots - 1) % self.buffer_size))

    def get_next_idx(self, idx: Any) -> Any:
        """The slot after, stopping at the path's last.

        Args:
            idx: a slot, or a list or array of them. The answer is in kind.
        """
        slots = self._slots(idx)
        return _like_index(idx, np.where(self.is_path_end(slots), slots, (slots + 1) % self.buffer_size))

    def _slots(self, idx: Any) -> np.ndarray:
        slots = np.asarray(idx)
        if slots.size and (slots.dtype.kind not in "iu" or slots.min() < 0 or slots.max() >= self.buffer_size):
            raise IndexError(
                f"slots are whole numbers from 0 to {self.buffer_size - 1}, not {np.array2string(slots, threshold=8)}"
            )
        return slots.astype(np.int64, copy=False)

    def _labels(self, key: str, idx: Any, free: int = INVALID_IDX) -> np.ndarray:
        slots = self._slots(idx)
        return np.full(slots.shape, free) if self.buffers is None else self.buffers[key][slots]

    # Looking inside

    def draw(self, axes: Any = None) -> Any:
        """Draws the ring, clockwise from slot 0 at the top.

        Args:
            axes: Matplotlib axes; by default those of a new figure.

        Returns:
            The axes.
        """
        from .storage.ring_picture import draw_ring  # Matplotlib is slow to import

        starts, states = self.path_spans()
        terminated = self.check_terminal_flag(starts, 1)
        return draw_ring(axes, self.buffer_size, starts, states, terminated, self.buffer_head)

    def _summary(self) -> dict[str, object]:
        starts, states = self.path_spans()
        facts: dict[str, object] = {"size": self.get_current_size(), "capacity": self.buffer_size}
        returns = np.zeros(0)
        if self.num_paths:
            facts |= {"head": self.buffer_head, "tail": self.buffer_tail}
            stops = np.cumsum(states)
            returns = span_sums(self.get_all(self.REWARDS_KEY)[self._unrolled()], stops - states, stops)
        episodes = episode_facts(states - 1, returns, self.check_terminal_flag(starts, 1))
        return facts | episodes | storage_facts(self.buffers or {})

    # Saving

    def state_dict(self) -> dict[str, Tree]:
        """Everything the buffer holds, as arrays (not copied) and plain values."""
        return {
            "buffer_size": self.buffer_size,
            "buffers": self.buffers,
            "generator": self._generator.bit_generator.state,
            **{name: getattr(self, name) for name in _COUNTERS},
        }

    def load_state_dict(self, state: Mapping[str, Tree]) -> None:
        """Becomes the buffer that was saved.

        Args:
            state: from `state_dict`. Its arrays are taken over, and not copied.
        """
        self.buffer_size, self.buffers = state["buffer_size"], state["buffers"]
        for name in _COUNTERS:
            setattr(self, name, state[name])
        self._generator = generator_from_state(state["generator"])

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes an HDF5 file, whole or not at all.

        Args:
            path: the file. An earlier save of a path buffer is replaced.
            overwrite: replace any other file too.
        """
        from .storage.hdf5 import save_hdf5  # h5py is slow to import

        save_hdf5(path, self.state_dict(), FILE_FORMAT, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads what `save` wrote.

        Args:
            path: the file.

        Returns:
            A buffer with the same slots, head and tail, and the same next `sample`.
        """
        from .storage.hdf5 import load_hdf5

        state = load_hdf5(path, FILE_FORMAT)
        buffer = cls(state["buffer_size"])
        buffer.load_state_dict(state)
        return buffer


def _like_index(idx: Any, answer: np.ndarray) -> Any:
    """An array for an array, a list for a list and a Python scalar for a scalar."""
    return answer if getattr(idx, "ndim", 0) else answer.tolist()


def _taken_logps(logps: np.ndarray, actions: Tree) -> np.ndarray:
    """Reduces a table `[n, controls, choices]` to the entries of the actions taken, in their shape."""
    if logps.ndim != 3:
        return logps
    steps, controls, choices = logps.shape
    taken = np.asarray(actions)
    if taken.size != steps * controls or not np.isin(taken, np.arange(choices)).all():
        raise ValueError(
            f"logps of shape {logps.shape} need {controls} whole-number actions a step, from 0 to {choices - 1}"
        )
    chosen = np.take_along_axis(logps, taken.astype(np.int64).reshape(steps, controls, 1), axis=2)
    return chosen.reshape(taken.shape)
