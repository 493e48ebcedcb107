"""Random bits from counters, which under `jit` cost far less than splitting a key."""

import jax.numpy as jnp
import numpy as np

from .arrays import Array


def mix(seed: Array, number: Array) -> Array:
    """A uint32 hash of two integers, with the constants of MurmurHash3's finaliser."""
    bits = jnp.uint32(seed) + jnp.uint32(number) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
