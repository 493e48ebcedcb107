"""Chunks and shuffled minibatches of a padded batch's real steps, at a cost that follows their number."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ...utils.arrays import Array, on_accelerator
from ...utils.hashing import mix
from ...utils.sharding import split_rows
from ...utils.trees import Tree

Carry = TypeVar("Carry")

# Chunks are sized for a CPU's cache. On an accelerator they grow with the batch, so that there are no more of them
# than in a batch of this size.
_SIZE_FOR_CHUNKS = 4096
_ROUNDS = 24  # of the shuffle


class Samples(NamedTuple):
    """The first `count` of `positions [B * T]` are the places of the real steps in the flattened batch."""

    positions: Array
    count: Array


def find_samples(mask: Array) -> Samples:
    live = mask.reshape(-1) != 0
    # A compiled rollout's mask is a constant, and XLA would spend seconds on working out its running sum.
    ranks = jnp.cumsum(jax.lax.optimization_barrier(live), dtype=jnp.int32)
    everywhere = jnp.arange(live.size, dtype=jnp.int32)
    positions = jnp.zeros_like(everywhere).at[jnp.where(live, ranks - 1, live.size)].set(everywhere, mode="drop")
    return Samples(positions, live.sum(dtype=jnp.int32))


def flatten_steps(tree: Tree) -> Tree:
    """`[B, T, ...]` to `[B * T, ...]`."""
    return jax.tree.map(lambda leaf: jnp.reshape(leaf, (-1, *leaf.shape[2:])), tree)


def gather(tree: Tree, positions: Array) -> Tree:
    return jax.tree.map(lambda leaf: jnp.take(leaf, positions, axis=0, mode="clip"), tree)


def fold_chunks(
    step: Callable[[Carry, Array, Array], Carry], carry: Carry, samples: Samples, chunk: int, first: Array = 0
) -> Carry:
    """Folds `step(carry, positions [chunk], real [chunk])` over the samples from number `first` on."""
    size = len(samples.positions)
    chunk = min(chunk * -(-size // _SIZE_FOR_CHUNKS) if on_accelerator() else chunk, size)

    def body(index: Array, carry: Carry) -> Carry:
        numbers = first + index * chunk + jnp.arange(chunk)
        return step(carry, gather(samples.positions, numbers), numbers < samples.count)

    return jax.lax.fori_loop(0, ceil_divide(samples.count - first, chunk), body, carry)


def map_samples(function: Callable[[Tree], Tree], steps: Tree, samples: Samples, chunk: int = 512) -> Tree:
    """`function` of each of the flattened `steps [B * T, ...]`: `[B * T, ...]`, and 0 off the samples."""
    size = len(samples.positions)

    def fill(results: Tree, positions: Array, real: Array) -> Tree:
        places = jnp.where(real, positions, size)
        values = function(split_rows(gather(steps, positions)))
        return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), results, values)

    blank = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), jax.eval_shape(function, steps))
    return fold_chunks(fill, blank, samples, chunk)


def ceil_divide(numerator: Array, denominator: Array) -> Array:
    """For a numerator of at least 0."""
    return jax.lax.div(jnp.int32(numerator + denominator - 1), jnp.int32(denominator))


def permute(seeds: Array, numbers: Array, count: Array) -> Array:
    """Where `numbers [S, n]` go under a permutation of `range(count)` chosen by `seeds [S, 1]`.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012), which needs no sort: each round pairs every
    number with its mirror image about a random pivot, and tosses a coin for each pair.
    """
    keys = mix(seeds[None], jnp.arange(_ROUNDS)[:, None, None])
    pivots = jax.lax.rem(keys, jnp.uint32(count)).astype(jnp.int32)

    def swap_or_not(numbers: Array, pivot_and_key: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, key = pivot_and_key
        partners = pivot - numbers + jnp.where(numbers > pivot, count, 0)
        return jnp.where(mix(key, jnp.maximum(numbers, partners)) >> 31 == 1, partners, numbers), None

    return jax.lax.scan(swap_or_not, numbers, (pivots, keys))[0]


def minibatch_numbers(seed: Array, steps: Array, batch_size: int, count: Array) -> Array:
    """The samples `[S, batch_size]`, out of `count`, of the gradient steps numbered `steps [S]`.

    A shuffled list is read cyclically and reshuffled every `ceil(count / batch_size)` steps, so minibatches are
    always full.
    """
    count = jnp.maximum(count, 1)
    per_pass = ceil_divide(count, batch_size)
    passes, within = jax.lax.div(steps, per_pass)[:, None], jax.lax.rem(steps, per_pass)[:, None]
    numbers = jax.lax.rem(within * batch_size + jnp.arange(batch_size, dtype=jnp.int32)[None], count)
    return permute(mix(seed, passes), numbers, count)


def minibatch_windows(seed: Array, steps: Array, batch_size: int, count: Array, window: int) -> Array:
    """The same, in runs of `window` consecutive samples that may wrap round. The seed shifts where they begin."""
    if window == 1:
        return minibatch_numbers(seed, steps, batch_size, count)
    starts = window * minibatch_numbers(seed, steps, batch_size // window, ceil_divide(count, window))
    offsets = jnp.int32(seed % window) + jnp.arange(window, dtype=jnp.int32)
    return jax.lax.rem(starts[:, :, None] + offsets[None, None], jnp.maximum(count, 1)).reshape(len(steps), -1)


def next_seeds(key: Array, count: int) -> tuple[Array, Array]:
    """The next key, and `count` uint32 seeds for shuffles."""
    keys = jax.random.split(key, count + 1)
    return keys[0], jax.random.key_data(keys[1:])[:, 0]


def require_same_shape(predictions: Array, targets: Array) -> None:
    """A `[B, 1]` against a `[B]` would broadcast to `[B, B]` without complaint."""
    if predictions.ndim != 1 or predictions.shape != targets.shape:
        raise ValueError(f"expected two arrays of shape [B], got {predictions.shape} and {targets.shape}")
