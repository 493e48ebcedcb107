"""Runs of consecutive rows, given by their starts and lengths."""

import numpy as np

# Below this many bytes a span, one gather beats a Python loop of slice copies.
_SLICE_BYTES = 2048
# A gather goes this many spans at a time, so that its temporary arrays stay in the processor's cache.
_GATHER_SPANS = 256


def span_indices(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every index of every span, end to end: starts [0, 7] and lengths [2, 3] give [0, 1, 7, 8, 9]."""
    indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def copy_spans(
    target: np.ndarray, target_starts: np.ndarray, ring: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    """Copies spans of `ring`, which may wrap round its end, into `target`, a contiguous array of like rows."""
    if lengths.sum() * ring[:1].nbytes < _SLICE_BYTES * len(lengths):
        _gather_spans(target, target_starts, ring, starts, lengths)
        return
    for to, start, length in zip(target_starts.tolist(), starts.tolist(), lengths.tolist(), strict=True):
        first = ring[start : start + length]
        target[to : to + len(first)] = first
        if len(first) < length:
            target[to + len(first) : to + length] = ring[: length - len(first)]


def _gather_spans(
    target: np.ndarray, target_starts: np.ndarray, ring: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    if not (ring.size and target.size):
        return
    # Seen as one opaque item each, rows are moved whole and not number by number.
    row = np.dtype((np.void, ring[:1].nbytes))
    target_rows, ring_rows = target.reshape(-1).view(row), ring.reshape(-1).view(row)
    for first in range(0, len(starts), _GATHER_SPANS):
        some = slice(first, first + _GATHER_SPANS)
        rows = ring_rows.take(span_indices(starts[some], lengths[some]), mode="wrap")
        target_rows.put(span_indices(target_starts[some], lengths[some]), rows)
