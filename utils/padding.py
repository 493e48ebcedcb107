"""Turns paths of different lengths into one `[B, T, ...]` array with a mask, and back."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Array, is_traced, namespace
from .masked import masked_mean, masked_standardize
from .trees import Tree, tree_children, tree_leaves, tree_map, tree_stack

__all__ = ["masked_mean", "masked_standardize", "pad_array_to_length", "pad_paths", "padding_length", "unpad"]


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def round_length(longest: int, boundary: int | None = None) -> int:
    """`longest` rounded up to a multiple of `boundary`; by default, of the largest power of ten within it."""
    step = 10 ** (len(str(longest)) - 1) if boundary is None else _whole_number("boundary", boundary, 1)
    return -(-longest // step) * step


def length_mask(lengths: Sequence[int] | np.ndarray, width: int, back: bool = True) -> np.ndarray:
    """float32 `[B, width]`: 1 on each row's data and 0 on its padding. ValueError if a row does not fit."""
    lengths = np.asarray(lengths)
    if not len(lengths):
        raise ValueError("there are no paths to pad; give at least one")
    if lengths.max() > _whole_number("the padded length", width, 0):
        raise ValueError(
            f"path {lengths.argmax()} has {lengths.max()} steps, more than the padded length {width}; "
            f"pad to at least {lengths.max()}"
        )
    # Every row of the mask is a window onto one run of ones and zeros, so a row costs one copy.
    run = np.repeat(np.array([1, 0] if back else [0, 1], np.float32), width)
    return np.lib.stride_tricks.sliding_window_view(run, width)[width - lengths if back else lengths]


def padding_length(arrays: Iterable[Array], boundary: int | None = None) -> int:
    """Finds the length to pad arrays to: the smallest multiple of `boundary` that holds the longest.

    Args:
        arrays: B arrays `[T_i, ...]`.
        boundary: by default the largest power of ten not above the longest length.

    Returns:
        The padded length.

    Examples:
        >>> [padding_length([range(length)]) for length in (7, 11, 1500)]
        [7, 20, 2000]
    """
    lengths = [len(array) for array in arrays]
    if not lengths:
        raise ValueError("there are no arrays to measure; give at least one")
    return round_length(max(lengths), boundary)


def pad_array_to_length(arrays: Iterable[Array], t_final: int, back: bool = True) -> tuple[Array, Array]:
    """Pads arrays with zeros to a given length, keeping their dtype.

    Args:
        arrays: B arrays `[T_i, ...]`, none longer than `t_final`.
        t_final: the padded length.
        back: put the padding after the data; False puts it before.

    Returns:
        The padded array `[B, t_final, ...]`, and a float32 mask `[B, t_final]` that is 1 on data.
    """
    return pad_paths(arrays, length=t_final, back=back)


def pad_paths(
    paths: Iterable[Tree],
    *,
    length: int | None = None,
    boundary: int | None = None,
    power_of_two: bool = False,
    back: bool = True,
    fill_value: Tree = 0,
) -> tuple[Tree, Array]:
    """Pads B paths to one length T, keeping their nesting and dtypes.

    Args:
        paths: arrays `[T_i, ...]`, or dicts, tuples or dataclasses of them. A list counts as an array over
            time. A leaf may have one row more than the path's other leaves (observations with the final
            one) and is padded to `T + 1`. A scalar leaf describes the whole path and is stacked to `[B]`.
        length: T itself. Without this or the next two, T is the longest path's length.
        boundary: round T up to a multiple of this.
        power_of_two: round T up to a power of two, so that `jit` meets few shapes.
        back: put the padding after the data; False puts it before.
        fill_value: what the padding holds: one number, or a dict with one for each field, and 0 for those left out.
            Boolean leaves are padded with False unless theirs is True.

    Returns:
        The padded tree, with leaves `[B, T, ...]`, and a float32 mask `[B, T]` that is 1 on data.

    Examples:
        >>> padded, mask = pad_paths([{"rewards": [1, 2]}, {"rewards": [3, 4, 5]}], length=4)
        >>> padded["rewards"].tolist()
        [[1, 2, 0, 0], [3, 4, 5, 0]]
        >>> mask.tolist()
        [[1.0, 1.0, 0.0, 0.0], [1.0, 1.0, 1.0, 0.0]]
    """
    if (length is not None) + (boundary is not None) + bool(power_of_two) > 1:
        raise ValueError("give only one of length, boundary and power_of_two")
    if isinstance(paths, Mapping):
        raise ValueError(f"paths must be a list with one item per path, not a mapping of {list(paths)}")
    trees = [tree_map(_as_arrays, path) for path in paths]
    lengths = [_path_length(tree, index) for index, tree in enumerate(trees)]
    if length is None:
        longest = max(lengths, default=0)
        length = round_length(longest, 1 if boundary is None else boundary)
        if power_of_two:
            length = 1 << max(longest - 1, 0).bit_length()
    mask = length_mask(lengths, length, back)
    fills = iter(_fill_values(trees[0], fill_value))
    padded = tree_map(lambda *leaves: _pad_leaf(leaves, lengths, length, back, next(fills)), *trees)
    return padded, namespace(*tree_leaves(padded)).asarray(mask)


def unpad(padded: Tree, mask: Array) -> list[Tree]:
    """Cuts a padded batch back into its paths: the inverse of `pad_paths`.

    Args:
        padded: a tree of arrays `[B, T, ...]`, `[B, T + 1, ...]` or `[B]`, padded at either end.
        mask: `[B, T]`, with one unbroken run of ones in each row.

    Returns:
        B trees of NumPy arrays `[T_i, ...]`.

    Examples:
        >>> unpad(*pad_paths([[1, 2], [3]]))
        [array([1, 2]), array([3])]
    """
    live = np.asarray(mask) != 0
    if live.ndim != 2:
        raise ValueError(f"mask must have shape [B, T], not {live.shape}")
    rows, width = live.shape
    lengths, starts = live.sum(1), (live.cumsum(1) == 0).sum(1)
    if not live[(np.arange(width) - starts[:, None]) // np.maximum(lengths, 1)[:, None] == 0].all():
        raise ValueError("a row of the mask has a gap; unpad needs one unbroken run of ones a row")
    padded = tree_map(np.asarray, padded)
    for leaf in tree_leaves(padded):
        if leaf.shape[:2] not in ((rows,), (rows, width), (rows, width + 1)):
            raise ValueError(f"an array of shape {leaf.shape} does not fit a mask of shape {live.shape}")
    if not (starts[lengths > 0] > 0).any():
        starts[:] = 0  # padded at the back, so an empty path's one observation comes first

    def cut(row: int) -> Tree:
        start, padding = starts[row], width - lengths[row]
        return tree_map(
            lambda x: x[row] if x.ndim == 1 else x[row, start : start + x.shape[1] - padding].copy(), padded
        )

    return [cut(row) for row in range(rows)]


def _as_arrays(leaf: Any) -> Tree:
    if not isinstance(leaf, list):
        return namespace(leaf).asarray(leaf)
    try:
        return tree_stack(leaf) if leaf else np.zeros(0)
    except ValueError as error:
        raise ValueError(
            "a list inside a path is read as its steps, but its items differ in shape or nesting; "
            "use a dict or a tuple to hold several arrays"
        ) from error


def _path_length(path: Tree, index: int) -> int:
    lengths = sorted({len(leaf) for leaf in tree_leaves(path) if leaf.ndim})
    if not lengths:
        raise ValueError(f"path {index} has no time axis; give a list of paths, each an array over time")
    if lengths[-1] > lengths[0] + 1:
        raise ValueError(f"the arrays of path {index} have lengths {lengths}; they may differ by one at most")
    return lengths[0]


def _fill_values(tree: Tree, given: Tree) -> list[Any]:
    """One for each leaf."""
    children, wanted = tree_children(tree), tree_children(given)
    if wanted is None and not np.ndim(given) and given is not None:
        return [given] * len(tree_leaves(tree))
    if not wanted or children is None:
        raise ValueError(f"fill_value {given!r} does not fit; give a number, or a dict with one for each field")
    if hasattr(tree, "_fields") and isinstance(given, Mapping):
        children = tree._asdict()
    if unknown := [key for key in wanted if key not in children]:
        raise ValueError(f"fill_value names {unknown[0]!r}, but the fields there are {list(children)}; use those")
    return [fill for key, child in children.items() for fill in _fill_values(child, wanted.get(key, 0))]


def _fill_for(dtype: np.dtype, fill_value: float) -> Any:
    if dtype.kind == "b":
        return fill_value is True
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (limits.min <= fill_value <= limits.max and fill_value == int(fill_value)):
            raise ValueError(f"fill_value {fill_value!r} does not fit {dtype} data; choose another, or cast")
    return fill_value


def _pad_leaf(leaves: Sequence[Array], lengths: list[int], length: int, back: bool, fill_value: float) -> Array:
    xp = namespace(*leaves)
    if not any(leaf.ndim for leaf in leaves):
        return xp.stack(leaves)
    filled = [leaf for leaf in leaves if leaf.shape != (0,)] or leaves  # a bare [] has no shape or dtype
    shape = filled[0].shape[1:]
    extra = max(len(leaf) - steps for leaf, steps in zip(leaves, lengths, strict=True) if leaf.ndim)
    for index, (leaf, steps) in enumerate(zip(leaves, lengths, strict=True)):
        if leaf.shape != (steps + extra, *shape) and (leaf.shape, extra) != ((0,), 0):
            raise ValueError(
                f"path {index} holds an array of shape {leaf.shape} where {(steps + extra, *shape)} "
                "would match the other paths"
            )
    dtype = xp.result_type(*{leaf.dtype for leaf in filled})
    fill, width = _fill_for(dtype, fill_value), length + extra
    # Concrete JAX arrays go through NumPy too: JAX would compile a program for each path length.
    traced = any(map(is_traced, leaves))
    out = (xp if traced else np).zeros((len(leaves), width, *shape), dtype)
    if fill:
        out = (xp if traced else np).full_like(out, fill)
    for row, leaf in enumerate(leaves):
        place = row, (slice(len(leaf)) if back else slice(width - len(leaf), width))
        if traced and len(leaf):
            out = out.at[place].set(leaf)
        elif len(leaf):
            out[place] = leaf
    return xp.asarray(out)
