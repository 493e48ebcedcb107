"""Makes a dataset of any table with a row for each step, from blocks of its columns by role."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np

from ....utils.trees import Tree, tree_map
from ..boundaries import Marks, any_flag, find_ends, group_rows
from ..columns import FileColumn, GrowingColumn, blocks, require_room
from ..dataset import Dataset
from ..episodes import Rows
from .flat import as_dataset

NUMBERS = ("observations", "actions", "reward", "next_observations", "action_masks")
"""The roles that fill a `Rows`. The others are `Marks`, of which "masked" is 1, 0 or this:"""
NO_MASK = -1

_SPOOL_BYTES = 1 << 20


def read_rows(parts: Iterable[dict[str, Tree]], mask_name: str, format: str, source: str, limit: int | None) -> Dataset:
    """The numbers wait in temporary files until the episodes are known, so that memory holds them only once."""
    with contextlib.ExitStack() as closing:
        columns, marks = _gather(parts, lambda: closing.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES)))
        if "masked" in marks:
            _settle_masks(marks, mask_name)
        require_room(columns["observations"], columns["actions"])
        order, bare = group_rows(marks, limit), marks["bare"]
        if order is not None or bare.any():
            order = np.arange(len(bare)) if order is None else order
            for role, column in columns.items():
                kept = order if role == "observations" and "next_observations" not in columns else order[~bare]
                tree_map(functools.partial(_rearrange, order=kept), column)
            del kept
        del order
        rows = Rows(*map(columns.get, NUMBERS))
        ends = find_ends(marks, rows, limit, source)
        marks.clear()
        return as_dataset(rows, ends, format, source, discrete=True)


def _gather(parts: Iterable[dict[str, Tree]], new_file: Callable[[], IO[bytes]]) -> tuple[dict[str, Tree], Marks]:
    columns: dict[str, Tree] = {}
    growing: dict[str, GrowingColumn] = {}
    for part in parts:
        for role, values in part.items():
            if role not in NUMBERS:
                growing.setdefault(role, GrowingColumn(values)).append(values)
                continue
            if role not in columns:
                columns[role] = tree_map(lambda rows: FileColumn(new_file(), (0, *rows.shape[1:]), rows.dtype), values)
            tree_map(FileColumn.append, columns[role], values)
    return columns, {role: column.array() for role, column in growing.items()}


def _settle_masks(marks: Marks, name: str) -> None:
    """Many things are called mask, so a column of that name counts only if its zeros are at flagged ends."""
    values, flagged = marks.pop("masked"), any_flag(marks)
    masked = values == 1
    at_ends = masked.any() and (flagged[masked].all() or not flagged.any())
    if (values != NO_MASK).all() and (at_ends or name.lower() != "mask"):
        marks["masked"] = masked


def _rearrange(column: FileColumn, order: np.ndarray) -> None:
    """Leaves it the rows `order`."""
    whole, column.shape = column[:], (len(order), *column.shape[1:])
    column.file.seek(0)
    for rows in blocks(column):
        column.file.write(whole[order[rows]].tobytes())
