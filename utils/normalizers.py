"""Running means and variances, as pytrees."""

from typing import NamedTuple

from .arrays import Array, namespace
from .masked import masked_mean

MINIMUM_STD = 0.01


class Moments(NamedTuple):
    """Statistics of `count` samples; before the first, `mean` and `variance` are a guess that carries no weight.

    JAX has no float64 unless it is switched on for the whole process, so each running sum keeps the part that
    float32 rounded away (Kahan summation) and long runs do not drift.
    """

    count: Array
    mean: Array
    variance: Array
    lost_mean: Array
    lost_variance: Array

    @property
    def std(self) -> Array:
        xp = namespace(self.variance)
        return xp.maximum(xp.sqrt(self.variance), MINIMUM_STD)


def init_moments(mean: Array, std: Array) -> Moments:
    xp = namespace(mean, std)
    mean, std = xp.asarray(mean, xp.float32), xp.asarray(std, xp.float32)
    return Moments(xp.zeros((), xp.float32), mean, std**2, xp.zeros_like(mean), xp.zeros_like(mean))


def _add(total: Array, lost: Array, change: Array) -> tuple[Array, Array]:
    change = change + lost
    new_total = total + change
    return new_total, change - (new_total - total)


def update_moments(moments: Moments, samples: Array, mask: Array) -> Moments:
    """Adds the rows of `samples [N, ...]` where `mask [N]` is set (Chan, Golub and LeVeque, 1979)."""
    xp = namespace(samples, mask, moments.mean)
    added = (mask != 0).sum().astype(xp.float32)
    mean = masked_mean(samples, mask, axis=0)
    variance = masked_mean((samples - mean[None]) ** 2, mask, axis=0)
    share = added / xp.maximum(moments.count + added, 1)
    # A guess is replaced outright: subtracting a wide one would round the data away.
    first = (moments.count == 0) & (added > 0)
    old_mean, old_variance = xp.where(first, mean, moments.mean), xp.where(first, variance, moments.variance)
    shift = mean - old_mean
    mean, lost_mean = _add(old_mean, moments.lost_mean, share * shift)
    spread = share * (variance - old_variance + (1 - share) * shift**2)
    variance, lost_variance = _add(old_variance, moments.lost_variance, spread)
    return Moments(moments.count + added, mean, xp.maximum(variance, 0), lost_mean, lost_variance)
