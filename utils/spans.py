"""Runs of consecutive rows, given by their starts and lengths."""

import numpy as np

# Below this many bytes a span, one gather beats a Python loop of slice copies.
_SLICE_BYTES = 2048


def span_indices(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every index of every span, end to end: starts [0, 7] and lengths [2, 3] give [0, 1, 7, 8, 9]."""
    indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def copy_spans(
    target: np.ndarray, target_starts: np.ndarray, ring: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    """Copies spans of `ring`, which may wrap round its end, into `target`."""
    if lengths.sum() * ring[:1].nbytes < _SLICE_BYTES * len(lengths):
        rows = ring.take(span_indices(starts, lengths), axis=0, mode="wrap")
        target[span_indices(target_starts, lengths)] = rows
        return
    for to, start, length in zip(target_starts.tolist(), starts.tolist(), lengths.tolist(), strict=True):
        first = ring[start : start + length]
        target[to : to + len(first)] = first
        if len(first) < length:
            target[to + len(first) : to + length] = ring[: length - len(first)]
