"""Copies spans of consecutive rows out of a buffer's arrays into a padded batch."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from .trees import Tree, tree_map

# Costs in bytes moved: a slice copy's for each span, and a gather's for each row on top of the row itself.
_SLICE_BYTES, _GATHERED_ROW_BYTES = 8192, 64
# A gather goes this many spans at a time, so that its temporary arrays stay in the processor's cache.
_GATHER_SPANS = 256


def span_indices(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every index of every span, end to end: starts [0, 7] and lengths [2, 3] give [0, 1, 7, 8, 9]."""
    indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def pad_spans(
    sources: Sequence[tuple[Tree, np.ndarray, np.ndarray]], offsets: np.ndarray, shape: tuple[int, ...]
) -> Tree:
    """Arrays `[*shape, ...]` that hold the spans, and zeros elsewhere.

    Args:
        sources: for each buffer, its arrays and its spans' starts and lengths. A span may wrap round the end.
        offsets: where each span of each source in turn goes, as a flat index into `shape`.
        shape: the leading axes of the result.
    """
    flat = tree_map(lambda ring: np.zeros((math.prod(shape), *ring.shape[1:]), ring.dtype), sources[0][0])
    for rings, starts, lengths in sources:
        own, offsets = np.split(offsets, [len(starts)])
        tree_map(functools.partial(_copy_spans, offsets=own, starts=starts, lengths=lengths), flat, rings)
    return tree_map(lambda rows: rows.reshape(shape + rows.shape[1:]), flat)


def _copy_spans(
    target: np.ndarray, ring: np.ndarray, offsets: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    if not (ring.size and target.size):
        return
    starts, row = starts % len(ring), np.dtype((np.void, ring[:1].nbytes))
    if lengths.sum() * (row.itemsize + _GATHERED_ROW_BYTES) >= _SLICE_BYTES * len(lengths):
        for to, start, length in zip(offsets.tolist(), starts.tolist(), lengths.tolist(), strict=True):
            unwrapped = ring[start : start + length]
            target[to : to + len(unwrapped)] = unwrapped
            if len(unwrapped) < length:
                target[to + len(unwrapped) : to + length] = ring[: length - len(unwrapped)]
        return
    # Seen as one opaque item each, rows are moved whole and not number by number.
    target_rows, ring_rows = target.reshape(-1).view(row), ring.reshape(-1).view(row)
    for first in range(0, len(starts), _GATHER_SPANS):
        some = slice(first, first + _GATHER_SPANS)
        rows = ring_rows.take(span_indices(starts[some], lengths[some]), mode="wrap")
        target_rows.put(span_indices(offsets[some], lengths[some]), rows)
