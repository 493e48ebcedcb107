"""The one batch type that every `update` takes, and how a path buffer is laid out as one."""

from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.padding import length_mask, round_length
from ..utils.spans import copy_spans
from ..utils.trees import Tree, tree_map
from .replay_buffer import ReplayBuffer
from .storage import allocate

__all__ = ["PathBatch", "to_batch"]

# A padded batch has this many times the buffer's slots. Two is the least that always fits.
_PADDED_ROOM = 4


class PathBatch(NamedTuple):
    """Steps as arrays `[B, T, ...]`. A row holds one padded path, or several end to end.

    `mask` is set on real steps. The last step of every path has `terminated` or `truncated` set; a rollout that
    ends in mid-episode counts as truncated. `final_observations` is read only where `truncated` is set, and holds
    the observation that the step led to. Refer to fields by name: later releases may add optional ones.
    """

    observations: Tree
    actions: Array
    rewards: Array
    mask: Array
    terminated: Array
    truncated: Array
    final_observations: Tree


def batch_shape(buffer_size: int, time_limit: int | None, padded: bool, boundary: int = 1) -> tuple[int, int]:
    """Rows and a length that fit whatever the buffer holds."""
    if not padded:
        return 1, buffer_size
    if time_limit is None:
        raise InputError("agent.layout=padded needs a time limit; set max_episode_steps, or agent.layout=packed")
    return -(-_PADDED_ROOM * buffer_size // time_limit), round_length(time_limit, boundary)


def to_batch(buffer: ReplayBuffer, rows: int | None = None, length: int | None = None) -> PathBatch:
    """Every path in `buffer`, oldest first, as a batch `[rows, length]`.

    Each path has a row to itself if there are rows enough (padded); if not, paths share rows (packed). By default
    there is a row for each path, just long enough. Fix both sizes to keep `jit` from compiling again:
    `rows=1, length=buffer.buffer_size` always fits.
    """
    stored = {key: buffer.get_all(key) for key in (buffer.OBSERVATIONS_KEY, buffer.ACTIONS_KEY, buffer.REWARDS_KEY)}
    starts, states = buffer.path_spans()
    steps = states - 1
    rows = len(steps) if rows is None else rows
    if length is None:
        length = int(steps.max(initial=0) if rows >= len(steps) else steps.sum())
    offsets, filled = _place(steps, rows, length)
    last, final_slots = offsets + steps - 1, (starts + steps) % buffer.buffer_size
    terminal = buffer.is_terminal_state(final_slots)

    def lay_out(ring: np.ndarray, to: np.ndarray, source: np.ndarray, counts: np.ndarray) -> np.ndarray:
        out = allocate(ring, rows * length)
        copy_spans(out, to, ring, source, counts)
        return out.reshape(rows, length, *ring.shape[1:])

    def flags(positions: np.ndarray) -> np.ndarray:
        out = np.zeros((rows, length), bool)
        out.flat[positions] = True
        return out

    observations, actions, rewards = tree_map(lambda x: lay_out(x, offsets, starts, steps), stored).values()
    finals = tree_map(lambda x: lay_out(x, last, final_slots, np.ones_like(last)), stored[buffer.OBSERVATIONS_KEY])
    mask = length_mask(filled, length)
    return PathBatch(observations, actions, rewards, mask, flags(last[terminal]), flags(last[~terminal]), finals)


def _place(steps: np.ndarray, rows: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each path's first position in the flattened batch `[paths]`, and how full each row is `[rows]`."""
    offsets, filled = np.zeros_like(steps), np.zeros(rows, np.int64)
    ends = np.cumsum(steps)
    begins, placed = ends - steps, 0
    for row in range(rows):
        if placed == len(steps) or steps[placed] > length:
            break
        alone = len(steps) - placed <= rows - row
        stop = placed + 1 if alone else int(np.searchsorted(ends, begins[placed] + length, side="right"))
        offsets[placed:stop] = row * length + begins[placed:stop] - begins[placed]
        filled[row], placed = ends[stop - 1] - begins[placed], stop
    if placed < len(steps):
        raise ValueError(
            f"{len(steps)} paths of {ends[-1]} steps in all, the longest of {steps.max()}, do not fit in "
            f"{rows} rows of {length}; use more rows or longer ones"
        )
    return offsets, filled
