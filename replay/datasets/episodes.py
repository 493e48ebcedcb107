"""Cuts logged rows into paths. Every reader ends here, so the rules about an episode's last step are written once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...envs.spaces.base import MASK_KEY, UNMASKED_KEY
from ...utils.arrays import as_floating
from ...utils.errors import InputError
from ...utils.trees import Tree, tree_leaves, tree_map
from ..trajectory import Path
from .columns import (
    Column,
    GrowingColumn,
    blocks,
    check_finite,
    check_numbers,
    check_scalars,
    named_leaves,
    require_room,
)

INFO_MASKS = f"infos/{MASK_KEY}"


class Rows(NamedTuple):
    """N logged steps. `observations` has one more row for each episode that is `closed`.

    `masks [N, ...]` are action masks that were logged beside the observations.
    """

    observations: Tree
    actions: Tree
    rewards: Column
    next_observations: Tree = None
    masks: Tree = None


class Ends(NamedTuple):
    """For each episode: the row after its last, whether it terminated, and whether its final observation follows.

    `next_is_final` is false where the last row's next observation belongs to another episode.
    """

    stops: np.ndarray
    terminated: np.ndarray
    closed: np.ndarray | bool = False
    next_is_final: np.ndarray | bool = True


class Episodes(NamedTuple):
    """The columns of a `Dataset`. `dropped [episodes]` counts the rows left out of each episode, or just before it."""

    observations: Tree
    actions: Tree
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    returns: np.ndarray
    dropped: np.ndarray


def count_rows(rows: Rows, finals: int = 0) -> int:
    """N, once the shapes are found to agree and to fit in memory. Reads no data."""
    check_scalars("rewards", rows.rewards)
    count = rows.rewards.shape[0]
    if not count:
        raise InputError("there are no steps; log at least one episode")
    check_numbers("actions", rows.actions, count, "rewards has")
    because = f"{count:,} rewards and {finals:,} final observations need" if finals else "rewards has"
    check_numbers("observations", rows.observations, count + finals, because)
    if rows.next_observations is not None:
        check_numbers("next_observations", rows.next_observations, count, because)
        own, following = (
            {key: leaf.shape[1:] for key, leaf in named_leaves("", tree)}
            for tree in (rows.observations, rows.next_observations)
        )
        if own != following:
            raise InputError(
                f"next_observations has rows {_shapes(following)}, but observations has {_shapes(own)}; make them agree"
            )
    if rows.masks is not None:
        check_numbers(INFO_MASKS, rows.masks, count, "rewards has")
    require_room(rows[:3], rows.masks)
    return count


def _shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{key[1:]} {shape}".strip() for key, shape in shapes.items())


def cut(rows: Rows, ends: Ends) -> Episodes:
    """Without its final observation, a truncated episode loses its last row and a terminated one repeats its state.

    Arrays in memory that need no change are taken over, not copied.
    """
    closed = np.broadcast_to(ends.closed, ends.stops.shape)
    count = count_rows(rows, int(closed.sum()))
    has_next = np.broadcast_to(ends.next_is_final, closed.shape) & (rows.next_observations is not None)
    stops, state_stops = ends.stops, ends.stops + np.cumsum(closed)
    logged = np.diff(stops, prepend=0)
    shortened = ~(closed | ends.terminated | has_next)
    lengths = logged - shortened
    if not (kept := lengths > 0).any():
        raise InputError("no step has a next observation; log longer episodes, or their next observations")

    step_copies, state_copies = np.ones(count, np.uint8), np.ones(state_stops[-1], np.uint8)
    step_copies[stops[shortened] - 1] = 0
    state_copies[state_stops[~closed & ~shortened] - 1] = 2
    state_copies[state_stops[~kept] - 1] = 0

    observations = _each_repeated("observations", rows.observations, state_copies, state_stops)
    if has_next.any():
        places = np.cumsum(lengths + kept) - 1
        _write_finals(observations, rows.next_observations, stops[has_next] - 1, places[has_next], stops)
    rewards = as_floating(_repeated("rewards", rows.rewards, None, stops).reshape(-1))
    returns = _sums(rewards, stops)
    if shortened.any():
        rewards = rewards[step_copies.view(bool)]
    actions = _each_repeated("actions", rows.actions, step_copies, stops)
    if rows.masks is not None:  # a final observation has none, and allows everything
        masks = _each_repeated(INFO_MASKS, rows.masks, step_copies, stops)
        masks = tree_map(lambda leaf: np.insert(leaf, np.cumsum(lengths[kept]), 1, axis=0), masks)
        observations = {MASK_KEY: masks, UNMASKED_KEY: observations}
    dropped = np.diff(np.cumsum(shortened)[kept][:-1], prepend=0, append=shortened.sum())
    return Episodes(observations, actions, rewards, lengths[kept], ends.terminated[kept], returns[kept], dropped)


def _each_repeated(name: str, columns: Tree, copies: np.ndarray, stops: np.ndarray) -> Tree:
    names = (key for key, _ in named_leaves(name, columns))
    return tree_map(lambda column: _repeated(next(names), column, copies, stops), columns)


def _repeated(name: str, column: Column, copies: np.ndarray | None, stops: np.ndarray) -> np.ndarray:
    """Row i, `copies[i]` times over; once each without `copies`."""
    if copies is not None and (copies == 1).all():
        copies = None
    dtype, size = column.dtype.newbyteorder("="), column.shape[0] if copies is None else int(copies.sum())
    reused = copies is None and isinstance(column, np.ndarray) and column.flags.carray and column.dtype.isnative
    result, filled = column if reused else np.empty((size, *column.shape[1:]), dtype), 0
    for rows in blocks(column):
        block = column[rows]
        check_finite(name, block, range(rows.start, rows.stop), stops)
        if not reused:
            block = block if copies is None else np.repeat(block, copies[rows], axis=0)
            result[filled : filled + len(block)] = block
            filled += len(block)
    return result


def _sums(rewards: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """In float64, a block at a time: `reduceat` would first convert the whole column."""
    sums = np.zeros(len(stops))
    for rows in blocks(rewards):
        first, last = np.searchsorted(stops, [rows.start, rows.stop - 1], side="right")
        starts = np.append(0, stops[first:last] - rows.start)
        sums[first : last + 1] += np.add.reduceat(rewards[rows], starts, dtype=np.float64)
    return sums


def _write_finals(
    observations: Tree, next_observations: Tree, last_rows: np.ndarray, places: np.ndarray, stops: np.ndarray
) -> None:
    """The next observations of `last_rows` go to `places`."""
    targets = dict(named_leaves("next_observations", observations))
    for name, column in named_leaves("next_observations", next_observations):
        for rows in blocks(column):
            some = slice(*np.searchsorted(last_rows, [rows.start, rows.stop]))
            if some.start < some.stop:
                finals = column[rows][last_rows[some] - rows.start]
                check_finite(name, finals, last_rows[some], stops)
                targets[name][places[some]] = finals


def join(paths: Iterable[Path], finals_optional: bool = False) -> Episodes:
    """With `finals_optional`, an episode of T steps may have T observations in place of T + 1."""
    columns: Tree = None
    lengths, terminated, closed = [], [], []
    for index, path in enumerate(paths):
        try:
            rows = Rows(*tree_map(np.asarray, (path.observations, path.actions, path.rewards)))
            first = next(iter(tree_leaves(rows.observations)), np.zeros(0))
            closed.append(not finals_optional or first.shape[:1] != rows.rewards.shape[:1])
            lengths.append(count_rows(rows, closed[-1]))
            columns = columns or tree_map(GrowingColumn, rows)
            tree_map(GrowingColumn.append, columns, rows)
            if path.terminated and not closed[-1]:  # `cut` would copy every observation to repeat this one
                tree_map(lambda column, x: column.append(x[-1:]), columns.observations, rows.observations)
                closed[-1] = True
        except InputError as error:
            raise InputError(f"in episode {index}, {error}") from None
        except ValueError as error:
            raise InputError(f"in episode {index}, {error}; give every step the same arrays") from None
        terminated.append(bool(path.terminated))
    if not lengths:
        raise InputError("there are no episodes; log at least one to its end")
    return cut(tree_map(GrowingColumn.array, columns), Ends(np.cumsum(lengths), np.array(terminated), np.array(closed)))
