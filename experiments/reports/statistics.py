"""The interquartile mean over seeds and its bootstrap interval (Agarwal et al., 2021, arXiv:2108.13264)."""

import functools
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """`low` and `high` bound the 95% interval. With one seed they equal `value`."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(values: Any) -> Any:
    """Along axis 0: the mean without the lowest and the highest quarter, each rounded down to whole values."""
    return np.sort(values, axis=0)[_middle(len(values))].mean(axis=0)


def estimate(values: Any) -> Estimate:
    """For `values [seeds, ...]`; each interval holds for its own point."""
    resampled = np.tensordot(_resampling_weights(len(values)), np.sort(values, axis=0), 1)
    value, (low, high) = interquartile_mean(values), np.percentile(resampled, [2.5, 97.5], axis=0)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def _middle(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@functools.lru_cache(4)
def _resampling_weights(count: int) -> np.ndarray:
    """`[resamples, count]`: what each rank adds to a resample's interquartile mean, which is then one product."""
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))[:, _middle(count)]
    return np.array([np.bincount(row, minlength=count) for row in ranks]) / ranks.shape[1]
