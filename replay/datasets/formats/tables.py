"""Reads typed tables with a row for each step: a dict of arrays, a DataFrame, and the batches of a Parquet file."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ....utils.arrays import as_numpy
from ....utils.errors import InputError
from ....utils.trees import Tree, tree_leaves, tree_take
from ..boundaries import BLANK, FLAGS, LABELS
from ..columns import check_numbers, check_scalars, read_flags
from ..dataset import Dataset
from .flat import NO_REWARDS, has_flat_layout, read_flat
from .header import column_roles
from .rows import NO_MASK, NUMBERS, read_rows

BLOCK_ROWS = 1 << 15

Blocks = Callable[[Sequence[str]], Iterable[Mapping[str, Tree]]]
"""From some of a table's names to those columns, a few rows `[n, ...]` at a time."""


class _Arrays(Mapping[str, Tree]):
    """Only what is asked for is converted, so the other values may be anything."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        self._given, self._keys = given, {str(key): key for key in given}

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Tree:
        return as_column(name, self._given[self._keys[name]])

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def read_mapping(given: Mapping[Any, Any], source: str, limit: int | None) -> Dataset:
    """Keys are those of a file of arrays, or else the names of a table's columns."""
    arrays = _Arrays(given)
    if has_flat_layout(arrays):
        return read_flat(arrays, source, limit)

    def blocks(names: Sequence[str]) -> Iterator[dict[str, Tree]]:
        columns = {name: arrays[name] for name in names}
        lengths = {name: {leaf.shape[:1] for leaf in tree_leaves(column)} for name, column in columns.items()}
        for name in names:
            if len(lengths[name] | lengths[names[0]]) > 1 or () in lengths[name]:
                raise InputError(f"{name} and {names[0]} differ in length; give every array a row for each step")
        for start in range(0, min(lengths[names[0]])[0], BLOCK_ROWS):
            yield tree_take(columns, slice(start, start + BLOCK_ROWS))

    return read_table(list(arrays), blocks, "table", source, limit)


def read_frame(frame: pd.DataFrame, source: str, limit: int | None) -> Dataset:
    """An index with names counts as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]

    def blocks(wanted: Sequence[str]) -> Iterator[dict[str, Tree]]:
        for start in range(0, len(frame), BLOCK_ROWS):
            yield {name: as_column(name, frame.iloc[start : start + BLOCK_ROWS, names.index(name)]) for name in wanted}

    return read_table(names, blocks, "table", source, limit)


def as_column(name: str, values: Any) -> Tree:
    """Cells that hold arrays are stacked, and one that is missing is NaN."""
    if isinstance(values, Mapping):
        return {str(key): as_column(f"{name}/{key}", part) for key, part in values.items()}
    try:
        if (column := as_numpy(values)).dtype != object or column.ndim != 1:
            return column
        missing = pd.isna(column)
        if isinstance(first := column[missing.argmin()], Mapping) and not missing.any():
            return as_column(name, {key: [cell[key] for cell in column] for key in first})
        if isinstance(first, str | bytes | Mapping):
            return column
        blank = np.full(np.shape(first), np.nan)
        return as_numpy([blank if absent else cell for cell, absent in zip(column, missing, strict=True)])
    except (ValueError, KeyError):
        raise InputError(f"the rows of {name} differ in shape; give every step an array of the same size") from None


def read_table(names: list[str], blocks: Blocks, format: str, source: str, limit: int | None) -> Dataset:
    roles = {role: [names[place] for place in places] for role, places in column_roles(names, source).items()}
    if "reward" not in roles:
        warnings.warn(NO_REWARDS.format(source), stacklevel=2)
    wanted = list(dict.fromkeys(name for some in roles.values() for name in some))
    return read_rows(_by_role(blocks(wanted), roles), roles.get("masked", [""])[0], format, source, limit)


def _by_role(blocks: Iterable[Mapping[str, Tree]], roles: dict[str, list[str]]) -> Iterator[dict[str, Tree]]:
    labels, start = {role: dict[Any, int]() for role in LABELS}, 0
    for block in blocks:
        part = {role: _joined({name: block[name] for name in roles[role]}) for role in NUMBERS if role in roles}
        count = len(tree_leaves(part["actions"])[0])
        if "reward" in part:
            check_scalars(roles["reward"][0], part["reward"])
        taken = tree_leaves((part["actions"], part.get("reward")))
        blank = [np.isnan(leaf.reshape(count, -1)).all(axis=1) for leaf in taken]
        part |= {"line": np.arange(start, start + count, dtype=np.int32), "bare": np.all(blank, axis=0)}
        part.setdefault("reward", np.zeros(count, np.float32))
        for role in roles.keys() - NUMBERS:
            if (marks := _marks(role, roles[role][0], block[roles[role][0]], count, labels)) is not None:
                part[role] = marks
            elif start:
                raise InputError(f"{roles[role][0]} changes its kind after row {start}; correct it, or rename it")
            else:
                del roles[role]
        yield part
        start += count
    if not start:
        raise InputError("it has no rows; log at least one episode")


def _joined(columns: dict[str, Tree]) -> Tree:
    """Numbers and vectors lie side by side. Where one is more than that, such as an image, each gets a key."""
    for name, column in columns.items():
        check_numbers(name, column)
    first, *others = columns.values()
    if not others:
        return first[:, None] if getattr(first, "ndim", 0) == 1 else first
    if all(getattr(column, "ndim", 3) < 3 for column in columns.values()):
        return np.column_stack([first, *others])
    return {re.sub(r"(?i)^(?:next|new)?[\W_]*[a-z]+[\W_]+(?=.)", "", name): column for name, column in columns.items()}


def _marks(role: str, name: str, column: Any, count: int, labels: dict[str, dict[Any, int]]) -> np.ndarray | None:
    """None if the column is only named like this role."""
    if role in FLAGS:
        check_scalars(name, column)
        return read_flags(name, np.where(np.isnan(column), 0, column), count)
    if getattr(column, "size", 0) != count:
        return None
    column = column.reshape(count)
    if role in LABELS:
        codes, values = pd.factorize(column)
        known = [labels[role].setdefault(value, len(labels[role])) for value in values.tolist()]
        return np.array([*known, BLANK], np.int32)[codes]
    if column.dtype.kind not in "biuf":
        return None
    if role == "step":
        return column if (column % 1 == 0).all() else None
    return np.where(np.isnan(column) | ((column >= 0) & (column <= 1)), column == 0, NO_MASK).astype(np.int8)
