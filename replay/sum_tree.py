"""Draws in proportion to weights, in time logarithmic in their number. The functions take NumPy or JAX arrays.

A tree is a list of levels, leaves first. Each is `[groups, 16]`, and has one group for each number in the next.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..utils.arrays import Array, namespace, put

# A wide tree has few levels, and a level costs the same few array calls however wide it is.
_BITS = 4
_WIDTH = 1 << _BITS
_RANKS = np.arange(1, _WIDTH + 1, dtype=np.int8)[None]


def level_shapes(capacity: int) -> list[tuple[int, int]]:
    groups = -(-capacity // _WIDTH)
    return [(groups, _WIDTH), *(level_shapes(groups) if groups > 1 else [])]


def assign(levels: Sequence[Array], indices: Array, weights: Array, wanted: Array = True) -> list[Array]:
    """Sets the leaves `indices [n]`. Under `jit`, nothing is changed unless `wanted`.

    Sums are made anew from their parts: adding differences would let rounding errors pile up.
    """
    xp, updated = namespace(*levels), []
    for level in levels:
        groups, places = indices >> _BITS, indices & _WIDTH - 1
        level = put(level, (groups if wanted is True else xp.where(wanted, groups, len(level)), places), weights)
        updated.append(level)
        indices, weights = groups, level.take(groups, axis=0, mode="clip").sum(axis=1)
    return updated


def find(levels: Sequence[Array], fractions: Array) -> tuple[Array, Array]:
    """Leaves `[n]` and their weights, for `fractions [levels, n]` from 0 to 1. One of weight 0 is never found.

    Each level has its own fraction, since one float32 could not tell a million leaves apart evenly.
    """
    nodes = namespace(*levels).zeros(fractions.shape[1], int if type(levels[0]) is np.ndarray else np.int32)
    for level, fraction in zip(reversed(levels), fractions, strict=True):
        weights = level.take(nodes, axis=0, mode="clip")
        ends = weights.cumsum(axis=1)
        begun = (ends - weights <= fraction[:, None] * ends[:, -1:]) & (weights > 0)
        nodes = (nodes << _BITS) + (begun * _RANKS).argmax(axis=1).astype(nodes.dtype)
    return nodes, levels[0][nodes >> _BITS, nodes & _WIDTH - 1]


class SumTree:
    """`capacity` weights on the host, all 0 at first. Index it like an array to read and to write."""

    def __init__(self, capacity: int) -> None:
        self._levels = [np.zeros(shape) for shape in level_shapes(capacity)]
        self._leaves = self._levels[0].reshape(-1)[:capacity]

    def __len__(self) -> int:
        return len(self._leaves)

    def __getitem__(self, index: Any) -> Any:
        return self._leaves[index].copy()

    def __setitem__(self, index: Any, weights: Any) -> None:
        weights = np.asarray(weights, np.float64)
        if weights.size and not 0 <= weights.min() <= weights.max() < np.inf:
            bad = weights[~(np.isfinite(weights) & (weights >= 0))].flat[0]
            raise ValueError(f"the priority {bad} is not allowed; use finite numbers, at least 0")
        indices = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index).reshape(-1)
        self._leaves.take(indices)  # raises for one that is out of range
        assign(self._levels, indices % len(self), weights.reshape(-1))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """`count` indices, with replacement."""
        if not self.total:
            raise ValueError("every priority is 0, so nothing can be drawn; give some row a positive one")
        return find(self._levels, generator.random((len(self._levels), count)))[0]
