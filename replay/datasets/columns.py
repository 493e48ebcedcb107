"""Columns of rows, in memory or in a file. They are read a block at a time, so that none is held twice."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ...utils.errors import InputError
from ...utils.trees import Tree, tree_leaves
from ..storage.arrays import require_memory

# Anything with `shape`, `dtype` and `[start:stop]`: an array, an HDF5 dataset or a `FileColumn`.
Column: TypeAlias = Any

BLOCK_BYTES = 4 << 20


class FileColumn:
    """Rows that lie end to end in a binary file, from `offset` on."""

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0) -> None:
        self.file, self.shape, self.dtype, self._offset = file, shape, dtype, offset

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        self.file.seek(self._offset + start * row_bytes(self))
        data = self.file.read((stop - start) * row_bytes(self))
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])

    def append(self, rows: np.ndarray) -> None:
        if rows.shape[1:] != self.shape[1:]:
            raise InputError(f"rows of shape {rows.shape[1:]} follow rows of shape {self.shape[1:]}; make them agree")
        if (wider := np.promote_types(self.dtype, rows.dtype)) != self.dtype:
            rows, self.shape, self.dtype = np.concatenate([self[:], rows]), (0, *self.shape[1:]), wider
        self.file.seek(self._offset + self.shape[0] * row_bytes(self))
        self.file.write(rows.astype(self.dtype, copy=False).tobytes())
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])


class GrowingColumn:
    """Takes rows whose number is not known beforehand. A bytearray grows in place, which a concatenation cannot."""

    def __init__(self, example: np.ndarray) -> None:
        self._bytes, self._dtype, self._row = bytearray(), example.dtype, example.shape[1:]
        self._count = 0

    def append(self, rows: np.ndarray) -> None:
        if rows.shape[1:] != self._row:
            raise ValueError(f"rows of shape {rows.shape[1:]} follow rows of shape {self._row}")
        if (wider := np.promote_types(self._dtype, rows.dtype)) != self._dtype:
            self._bytes, self._dtype = bytearray(self.array().astype(wider).data), wider
        self._bytes += rows.astype(self._dtype, copy=False).tobytes()
        self._count += len(rows)

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype).reshape(self._count, *self._row)


def row_bytes(column: Column) -> int:
    return column.dtype.itemsize * math.prod(column.shape[1:])


def blocks(column: Column) -> Iterator[slice]:
    """Slices that cover the rows. They hold whole HDF5 chunks, since reading part of one inflates all of it."""
    chunk = (getattr(column, "chunks", None) or (1,))[0]
    size = chunk * max(1, BLOCK_BYTES // (chunk * max(row_bytes(column), 8)))
    return (slice(start, min(start + size, column.shape[0])) for start in range(0, column.shape[0], size))


def named_leaves(name: str, tree: Tree) -> Iterator[tuple[str, Any]]:
    """Each leaf of dicts and tuples, with a name such as `observations/pos`."""
    if not isinstance(tree, Mapping | tuple):
        yield name, tree
        return
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from named_leaves(f"{name}/{key}", child)


def check_numbers(name: str, tree: Tree, count: int | None = None, because: str = "") -> None:
    """InputError unless every leaf has rows of numbers, `count` of them. Reads no data."""
    if not tree_leaves(tree):
        raise InputError(f"{name} holds no arrays; store at least one there")
    for key, leaf in named_leaves(name, tree):
        if leaf.dtype.kind not in "biuf":
            raise InputError(f"{key} holds {leaf.dtype} values, such as text or objects; store numbers there")
        if not leaf.shape or 0 in leaf.shape[1:]:
            raise InputError(f"{key} has the shape {leaf.shape}; store a row for each step there")
        if count not in (None, leaf.shape[0]):
            raise InputError(f"{key} has {leaf.shape[0]:,} rows, but {because} {count:,}; make the lengths agree")


def check_scalars(name: str, column: Column, count: int | None = None, because: str = "") -> None:
    """As `check_numbers`, for a column `[N]` or `[N, 1]`."""
    if isinstance(column, Mapping | tuple):
        raise InputError(f"{name} is a group of arrays; store one number a step there")
    check_numbers(name, column, count, because)
    if math.prod(column.shape[1:]) != 1:
        raise InputError(f"{name} has the shape {column.shape}; store one number a step there")


def require_room(*trees: Tree) -> None:
    """InputError if these columns cannot fit in memory, whatever the size of the file that declares them."""
    leaves = [leaf for leaf in tree_leaves(trees) if leaf.shape]
    rows = max((leaf.shape[0] for leaf in leaves), default=0)
    try:
        require_memory(rows, sum(leaf.shape[0] * row_bytes(leaf) for leaf in leaves) // max(rows, 1))
    except InputError as error:
        raise InputError(f"{str(error).partition(';')[0]}; split the dataset, or check that it is whole") from None


def first_row(wrong: np.ndarray) -> int:
    """Of a mask `[n, ...]`."""
    return int(np.unravel_index(wrong.argmax(), wrong.shape)[0])


def describe_row(row: int, stops: np.ndarray) -> str:
    """`stops` has the row after each episode."""
    episode = np.searchsorted(stops, row, side="right")
    return f"row {row} (step {row - np.append(0, stops)[episode]} of episode {episode})"


def check_finite(name: str, block: np.ndarray, rows: range | np.ndarray, stops: np.ndarray) -> None:
    """`rows` has the number of each row of `block`."""
    if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
        where = describe_row(rows[first_row(~finite)], stops)
        raise InputError(f"{name} has {block[~finite][0]} at {where}; correct it, or remove the episode")


def read_flags(name: str, column: Column, count: int, because: str = "rewards has") -> np.ndarray:
    """bool `[count]`, from zeros and ones of any type."""
    check_scalars(name, column, count, because)
    flags = np.empty(count, bool)
    for rows in blocks(column):
        block = column[rows].reshape(-1)
        flags[rows] = block
        if (wrong := flags[rows] != block).any():
            raise InputError(f"{name} has {block[wrong][0]} at row {rows.start + first_row(wrong)}; flags are 0 or 1")
    return flags
