"""Random bits from counters, which under `jit` cost far less than splitting a key."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Array

_GOLDEN = np.uint32(0x9E3779B9)  # odd, so its multiples visit every uint32


def mix(seed: Array, number: Array) -> Array:
    """A uint32 hash of two integers, with the constants of MurmurHash3's finaliser."""
    bits = jnp.uint32(seed) + jnp.uint32(number) * _GOLDEN
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def next_noise(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The next of a chain of keys, uint32 `[2]` each, and standard normal noise."""
    bits = mix(key[0], mix(key[1], jnp.arange(math.prod(shape), dtype=jnp.uint32)))
    uniform = (jnp.float32(bits >> 9) + 0.5) / 2**22 - 1  # strictly between -1 and 1
    first = jnp.uint32(key[0]) + _GOLDEN
    return jnp.stack([first, mix(first, key[1])]), math.sqrt(2) * jax.lax.erf_inv(uniform).reshape(shape)
