"""Preallocated nested arrays, and the check that rows can be kept in them unharmed."""

import math
import os

import numpy as np

from ..utils.errors import InputError
from ..utils.trees import Tree, tree_leaves, tree_map


def as_rows(name: str, rows: Tree, count: int | None = None) -> Tree:
    """`rows` as numeric arrays `[count, ...]`, else ValueError."""

    def convert(leaf: object) -> np.ndarray:
        array = np.asarray(leaf)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} must be numbers at every step, not {array.dtype} values such as None")
        if not array.ndim or count not in (None, len(array)):
            raise ValueError(f"expected {count or 'some'} rows of {name}, got shape {array.shape}")
        return array

    if not tree_leaves(rows):
        raise ValueError(f"{name} must hold at least one array, not {rows!r}")
    return tree_map(convert, rows)


def allocate(example_rows: Tree, *leading: int) -> Tree:
    """Zeroed arrays `[*leading, ...]` for rows like `example_rows [n, ...]`."""
    row_bytes = sum(leaf.itemsize * math.prod(leaf.shape[1:]) for leaf in tree_leaves(example_rows))
    needed, memory = math.prod(leading) * row_bytes, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise InputError(
            f"room for {math.prod(leading):,} steps takes {needed / 1e9:,.1f} GB and this machine has "
            f"{memory / 1e9:.1f} GB; choose a smaller buffer or rollout"
        )
    return tree_map(lambda leaf: np.zeros(leading + leaf.shape[1:], leaf.dtype), example_rows)


def conform(name: str, storage: Tree, rows: Tree) -> Tree:
    """`rows` in the dtypes of `storage`. ValueError if shapes differ or a value would be changed.

    Rounding one float type to another does not count as a change.
    """

    def cast(stored: np.ndarray, given: np.ndarray) -> np.ndarray:
        if given.shape[1:] != stored.shape[1:]:
            raise ValueError(f"each has shape {given.shape[1:]}, but the buffer holds {stored.shape[1:]}")
        if given.dtype == stored.dtype:
            return given
        with np.errstate(all="ignore"):
            result = given.astype(stored.dtype)
        kept = np.isfinite(result) == np.isfinite(given) if stored.dtype.kind == "f" else result == given
        if not kept.all():
            raise ValueError(
                f"{given[~kept][0]} does not fit the buffer's {stored.dtype}, which the first one set; "
                f"store them all as {given.dtype}"
            )
        return result

    try:
        return tree_map(cast, storage, rows)
    except ValueError as error:
        raise ValueError(f"cannot store these {name}: {error}") from None
