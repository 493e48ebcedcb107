"""JAX pytrees as flat dictionaries, which is how checkpoints hold them."""

from collections.abc import Mapping
from typing import Any

import jax

from .trees import Tree


def named_leaves(tree: Tree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def named_shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in named_leaves(tree).items()}


def from_named(like: Tree, leaves: Mapping[str, Any]) -> Tree:
    """The inverse of `named_leaves`, nested as `like` is."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in named_leaves(like)])


def tree_bytes(tree: Tree) -> int:
    """The size of a tree of arrays, or of the arrays that a tree of shapes describes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def tree_where(condition: Any, chosen: Tree, otherwise: Tree) -> Tree:
    """Leaf by leaf; `condition` lines up with the leading axes. A plain True costs nothing."""
    if condition is True:
        return chosen

    def pick(one: Any, other: Any) -> Any:
        return jax.numpy.where(condition.reshape(condition.shape + (1,) * (one.ndim - condition.ndim)), one, other)

    return jax.tree.map(pick, chosen, otherwise)
