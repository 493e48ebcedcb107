"""A pytree's small arrays as one vector. A jitted call costs several microseconds for each array that it is given."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Array
from .trees import Tree

_SMALL = 1 << 15  # beyond this many numbers, the copy costs more than it saves


class Packed(NamedTuple):
    words: Array
    others: list[Array]


class NoPacking:
    """For a tree that is handed over seldom."""

    def pack(self, tree: Tree) -> Any:
        return tree

    def pack_on_host(self, tree: Tree) -> Any:
        return tree

    def unpack(self, packed: Any) -> Tree:
        return packed

    def unpack_on_host(self, packed: Any) -> Tree:
        return jax.tree.map(np.asarray, packed)


class Packing(NoPacking):
    """For trees shaped and typed like `like`. Arrays that are large, or not of 32 bits, stay as they are."""

    def __init__(self, like: Tree) -> None:
        leaves, layout = jax.tree.flatten(like)
        self._layout: Any = layout
        self._small = [leaf.dtype.itemsize == 4 and math.prod(leaf.shape) <= _SMALL for leaf in leaves]
        self._large = [not small for small in self._small]
        sizes = [math.prod(leaf.shape) * small for leaf, small in zip(leaves, self._small, strict=True)]
        starts = itertools.accumulate(sizes, initial=0)
        self._places = [(leaf.shape, leaf.dtype, start) for leaf, start in zip(leaves, starts, strict=False)]

    def pack(self, tree: Tree) -> Packed:
        """Under `jit`."""
        leaves = jax.tree.leaves(tree)
        parts = [jax.lax.bitcast_convert_type(x, jnp.int32).ravel() for x in itertools.compress(leaves, self._small)]
        return Packed(jnp.concatenate([jnp.zeros(0, jnp.int32), *parts]), [*itertools.compress(leaves, self._large)])

    def pack_on_host(self, tree: Tree) -> Packed:
        """The leaves must be NumPy arrays or scalars with the dtypes of `like`."""
        leaves = jax.tree.leaves(tree)
        words = np.frombuffer(b"".join([leaf.tobytes() for leaf in itertools.compress(leaves, self._small)]), np.int32)
        return Packed(words, [*itertools.compress(leaves, self._large)])

    def unpack(self, packed: Packed) -> Tree:
        """Under `jit`."""

        def part(shape: tuple[int, ...], dtype: Any, start: int) -> Array:
            return jax.lax.bitcast_convert_type(packed.words[start : start + math.prod(shape)], dtype).reshape(shape)

        others = iter(packed.others)
        places = zip(self._small, self._places, strict=True)
        return self._layout.unflatten([part(*place) if small else next(others) for small, place in places])

    def unpack_on_host(self, packed: Packed) -> Tree:
        """As NumPy views, once the device has made them."""
        words, others = np.asarray(packed.words), map(np.asarray, packed.others)
        return self._layout.unflatten(
            [
                np.ndarray(shape, dtype, words, 4 * start) if small else next(others)
                for small, (shape, dtype, start) in zip(self._small, self._places, strict=True)
            ]
        )
