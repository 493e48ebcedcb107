"""Nested arrays without JAX.

Mappings, tuples, named tuples, dataclasses and `Record`s are containers, and None is an empty one. Anything else is
a leaf, a list included: users write a sequence of steps as a list.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, namespace

Tree: TypeAlias = Any


class Record:
    """The base of a container whose children are its attributes."""


def tree_children(tree: Tree) -> Mapping[Any, Tree] | None:
    """A container's children by key; None for a leaf."""
    if type(tree) is dict or isinstance(tree, Mapping):
        return tree
    if isinstance(tree, tuple):
        return dict(enumerate(tree))
    if isinstance(tree, Record):
        return vars(tree)
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {} if tree is None else None


def _rebuild(like: Tree, children: dict[Any, Tree]) -> Tree:
    if isinstance(like, Mapping):
        return children
    if isinstance(like, tuple):
        return type(like)(*children.values()) if hasattr(like, "_fields") else tuple(children.values())
    if isinstance(like, Record):
        vars(record := object.__new__(type(like))).update(children)
        return record
    rebuilt = copy.copy(like)
    for name, child in children.items():
        object.__setattr__(rebuilt, name, child)
    return rebuilt


def _describe(children: Mapping[Any, Tree] | None) -> str:
    if children is None:
        return "an array"
    return f"the fields {list(children)}" if children else "nothing"


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to matching leaves. ValueError if the trees are nested differently."""
    children = None if type(tree) is np.ndarray else tree_children(tree)
    branches = []
    for other in others:
        branch = None if type(other) is np.ndarray else tree_children(other)
        if (children is None) != (branch is None) or (children or {}).keys() != (branch or {}).keys():
            raise ValueError(f"expected {_describe(children)} but got {_describe(branch)}; nest them alike")
        branches.append(branch or {})
    if children is None:
        return function(tree, *others)
    return _rebuild(
        tree, {key: tree_map(function, child, *(b[key] for b in branches)) for key, child in children.items()}
    )


def tree_leaves(tree: Tree) -> list[Any]:
    children = tree_children(tree)
    return [tree] if children is None else [leaf for child in children.values() for leaf in tree_leaves(child)]


def tree_stack(trees: Sequence[Tree]) -> Tree:
    """One tree whose leaves have a new first axis."""
    return tree_map(lambda *leaves: np.array(leaves), *trees)


def tree_concatenate(trees: Sequence[Tree]) -> Tree:
    return tree_map(lambda *leaves: np.concatenate(leaves), *trees)


def tree_take(tree: Tree, index: Any) -> Tree:
    """`leaf[index]` for every leaf."""
    return tree[index] if type(tree) is np.ndarray else tree_map(lambda leaf: leaf[index], tree)


def tree_transpose(tree: Tree) -> Tree:
    """Views with the first two axes swapped, as between `[T, N, ...]` and `[N, T, ...]`."""
    return tree_map(lambda leaf: leaf.swapaxes(0, 1), tree)


def tree_copy(tree: Tree) -> Tree:
    """A copy whose leaves are NumPy arrays."""
    return np.array(tree) if type(tree) is np.ndarray else tree_map(np.array, tree)


def tree_equal(tree: Tree, other: Tree) -> bool:
    return all(tree_leaves(tree_map(np.array_equal, tree, other)))


def tree_assign(tree: Tree, index: Any, values: Tree) -> None:
    """`leaf[index] = value` for every leaf of a tree of dicts and tuples."""
    if type(tree) is np.ndarray:
        tree[index] = values
        return
    for key, child in enumerate(tree) if type(tree) is tuple else (tree_children(tree) or {}).items():
        if type(child) is np.ndarray:  # this runs on every environment step, and a call costs as much as the copy
            child[index] = values[key]
        else:
            tree_assign(child, index, values[key])


def finite_rows(tree: Tree, leading: int = 1) -> Array:
    """For each index into the first `leading` axes, whether no leaf holds a NaN or an infinity. Works under `jit`."""
    leaves = tree_leaves(tree)
    xp = namespace(*leaves)
    parts = [leaf.reshape(*leaf.shape[:leading], math.prod(leaf.shape[leading:])) for leaf in leaves]
    floats = [part for part in parts if xp.issubdtype(part.dtype, xp.inexact)]
    # One reduction for all the leaves: XLA would compile a kernel for each.
    return xp.isfinite(xp.concatenate(floats, axis=-1)).all(-1) if floats else xp.ones(parts[0].shape[:-1], bool)


def all_finite(tree: Tree) -> bool:
    """Whether no leaf holds a NaN or an infinity."""
    if type(tree) is not np.ndarray:
        return all(all_finite(np.asarray(leaf)) for leaf in tree_leaves(tree))
    # This runs on every environment step, and searching the bytes is far cheaper than `.all()`.
    return tree.dtype.kind not in "fc" or 0 not in np.isfinite(tree).tobytes()


def first_non_finite(tree: Tree) -> tuple[int, float] | None:
    """The first row of `tree [N, ...]` that holds a NaN or an infinity, and that value; None if no row does."""
    if all_finite(tree):
        return None
    row = int(finite_rows(tree).argmin())
    return row, next(value for leaf in tree_leaves(tree) for value in np.ravel(leaf[row]) if not all_finite(value))
