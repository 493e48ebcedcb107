"""AWR's anchored regression: its targets, and the importance ratios of the actions in its buffer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array
from ...utils.hashing import mix
from .minibatches import Samples, gather

_MOST_RATIO = 2.0
_NO_ACTION = np.uint32(2**32 - 1)
# In standard deviations. An action further from the anchor than this is an old policy's, and says little of today's.
_MOST_DEVIATION = 4.0


class Anchor(NamedTuple):
    """A Gaussian policy as it was before the update: its `means [B, size]` and its `log_std [size]`."""

    means: Array
    log_std: Array

    def errors(self, means: Array, log_std: Array, actions: Array, weights: Array) -> Array:
        """`[B]`: squared distances from the anchor, once that has moved `weights - 1` of the way to each action.

        Plain regression fits the actions' noise even where every weight is 1. This has its gradient at the anchor, less
        that part, whose mean is 0. The targets are fixed, so a negative weight cannot push without end.
        """
        shares, scale = weights[:, None] - 1, jnp.exp(-self.log_std)[None]
        deviations = jnp.clip((actions - self.means) * scale, -_MOST_DEVIATION, _MOST_DEVIATION)
        of_means = (means - self.means) * scale - shares * deviations
        of_noise = (log_std - self.log_std)[None] - shares * (deviations**2 - 1) / 2
        return (0.5 * of_means**2 + of_noise**2).sum(-1)


class SeenActions(NamedTuple):
    """The buffer's actions, and the `log_probs` that they had when they were new, `[slots]` each.

    Stores order their batches differently, so an action is known by a hash of its noisy numbers. `hashes` are sorted.
    """

    hashes: Array
    log_probs: Array

    @classmethod
    def none(cls, slots: int) -> "SeenActions":
        return cls(jnp.full(slots, _NO_ACTION), jnp.zeros(slots, jnp.float32))

    def ratios(self, actions: Array, log_probs: Array, samples: Samples) -> tuple[Array, "SeenActions"]:
        """How much likelier `actions [n, size]` have become, `[n]`; and what to remember of these `samples`."""
        bits = jax.lax.bitcast_convert_type(jnp.float32(actions), jnp.uint32)
        hashes = mix(bits, jnp.arange(bits.shape[1])[None]).sum(-1, dtype=jnp.uint32)
        found = gather(self, jnp.searchsorted(self.hashes, hashes))
        first = jnp.where(found.hashes == hashes, found.log_probs, log_probs)
        slots = jnp.arange(len(self.hashes))
        hashes, kept = gather((hashes, first), gather(samples.positions, slots))
        seen = jax.lax.sort_key_val(jnp.where(slots < samples.count, hashes, _NO_ACTION), kept)
        return jnp.minimum(jnp.exp(log_probs - first), _MOST_RATIO), SeenActions(*seen)
