"""A CSV with a row for each step."""

import contextlib
import tempfile
from typing import IO

import numpy as np

from ...utils.errors import InputError
from ...utils.sheets import open_sheet
from .columns import FileColumn, GrowingColumn, blocks, require_room
from .csv_cells import NUMBERS, CellReader
from .csv_episodes import Marks, find_ends, group_rows
from .csv_header import read_header
from .dataset import Dataset
from .episodes import Rows, cut
from .flat_files import as_choices

_SPOOL_BYTES = 1 << 20


def read_csv(source: str, limit: int | None) -> Dataset:
    """The numbers wait in temporary files until the episodes are known, so that memory holds them only once."""
    with contextlib.ExitStack() as closing:
        spools = {role: closing.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES)) for role in NUMBERS}
        columns, marks = _read_rows(source, dict(spools))
        has_next = "next_observations" in columns
        order = group_rows(marks)
        ends, bare = find_ends(marks, has_next, limit, source), marks["bare"]
        marks.clear()
        if order is not None or bare.any():
            order = np.arange(len(bare)) if order is None else order
            for role, column in columns.items():
                columns[role] = _rearranged(column, order if role == "observations" and not has_next else order[~bare])
        del order
        rows = Rows(columns["observations"], columns["actions"], columns["reward"], columns.get("next_observations"))
        episodes = cut(rows, ends._replace(closed=False) if has_next else ends, source)
    return Dataset(episodes._replace(actions=as_choices(episodes.actions)), "csv", source)


def _read_rows(source: str, spools: dict[str, IO[bytes]]) -> tuple[dict[str, FileColumn], Marks]:
    sizes: dict[str, int] = {}
    marks: dict[str, GrowingColumn] = {}
    with open_sheet(source) as file:
        for block in CellReader(file, read_header(file, source), source):
            for role, values in block.items():
                if role in NUMBERS:
                    sizes[role] = values.shape[1]
                    spools[role].write(values.tobytes())
                else:
                    marks.setdefault(role, GrowingColumn(values)).append(values)
    if not marks:
        raise InputError("it has a header but no rows; log at least one episode")
    count, dtype = len(marks["line"].array()), np.dtype(np.float64)
    columns = {role: FileColumn(spools[role], (count, size), dtype) for role, size in sizes.items()}
    require_room(columns["observations"], columns["actions"])
    return columns, {role: column.array() for role, column in marks.items()}


def _rearranged(column: FileColumn, order: np.ndarray) -> FileColumn:
    """The rows `order`, written over the column's own file."""
    whole, result = column[:], FileColumn(column.file, (len(order), *column.shape[1:]), column.dtype)
    column.file.seek(0)
    for rows in blocks(result):
        column.file.write(whole[order[rows]].tobytes())
    return result
