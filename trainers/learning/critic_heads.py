"""What a critic's outputs `[B, size]` stand for: one value, or the chances of a fixed set of returns."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array
from .q_learning import td_loss

_REACH, _LONGEST_HORIZON = 5, 1000


class Targets(NamedTuple):
    """The `values [B]` that a batch should have, and for a binned critic its `chances [B, bins]`."""

    values: Array
    chances: Array = None


def combined(values: Sequence[Array], smaller: bool) -> Array:
    """The `smaller` of two critics' values `[B]`, or their mean."""
    first, second = values
    return jnp.minimum(first, second) if smaller else (first + second) / 2


class ScalarHead:
    """The output is the value, and is trained by its squared error."""

    def values(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def targets(self, next_outputs: Sequence[Array], rewards: Array, discounts: Array, smaller: bool = True) -> Targets:
        """From the `smaller` of two target critics, or from their mean."""
        return Targets(rewards + discounts * combined([*map(self.values, next_outputs)], smaller))

    def loss(self, outputs: Array, targets: Targets, weights: Array) -> Array:
        return td_loss(targets.values - self.values(outputs), weights, None)


class BinnedHead(NamedTuple):
    """The outputs are logits of the returns `bins`, and are trained by cross-entropy (Bellemare et al., 2017)."""

    bins: Array

    @classmethod
    def spanning(cls, size: int, discount: Array) -> "BinnedHead":
        """For rewards of size 1 or so. The bins crowd round 0, so that a few serve sparse rewards and dense ones."""
        even = np.linspace(-1, 1, size, dtype=np.float32)
        return cls(even * abs(even) * _REACH / jnp.maximum(1 - discount, 1 / _LONGEST_HORIZON))

    def values(self, outputs: Array) -> Array:
        return jax.nn.softmax(outputs) @ self.bins

    def targets(self, next_outputs: Sequence[Array], rewards: Array, discounts: Array, smaller: bool = True) -> Targets:
        """From the target critic whose mean is `smaller`, or from both. Shifted bins are split between neighbours."""
        first, second = map(jax.nn.softmax, next_outputs)
        bins = self.bins
        chances = jnp.where((first @ bins < second @ bins)[:, None], first, second) if smaller else (first + second) / 2
        shifted = rewards[:, None] + discounts[:, None] * bins[None]
        # How far each has come across each gap between bins. On a CPU this is faster than to scatter them.
        crossed = jnp.clip((shifted[:, :, None] - bins[None, None, :-1]) * (1 / jnp.diff(bins))[None, None], 0, 1)
        beyond = (chances[:, :, None] * crossed).sum(axis=1)
        split = jnp.pad(beyond, [(0, 0), (1, 0)], constant_values=1) - jnp.pad(beyond, [(0, 0), (0, 1)])
        return Targets(split @ bins, split)

    def loss(self, outputs: Array, targets: Targets, weights: Array) -> Array:
        losses = -(jax.nn.log_softmax(outputs) * targets.chances).sum(axis=1)
        return (losses if weights is None else losses * weights).mean()
