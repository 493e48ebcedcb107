"""From stored observations to a network's float32 inputs."""

from typing import Any

import numpy as np

from ..envs.spaces import ArraySpace, map_space
from ..utils.arrays import Array, namespace
from ..utils.trees import Tree, tree_leaves


def encode(space: Any, observations: Tree) -> Array:
    """`[N, features]` from observations `[N, ...]`: numbers flattened, choices one-hot, parts side by side."""
    if isinstance(space, ArraySpace):
        return _encode_array(space, observations)
    parts = tree_leaves(map_space(_encode_array, space, observations))
    return namespace(*parts).concatenate(parts, axis=1)


def _encode_array(space: ArraySpace, values: Array) -> Array:
    flat = values.reshape(len(values), space.low.size)
    if not space.discrete:
        return flat.astype(np.float32)
    owners = np.repeat(np.arange(space.low.size), space.choices)
    options = np.concatenate([low + np.arange(n) for low, n in zip(space.low.flat, space.choices, strict=True)])
    return (flat[:, owners] == options[None]).astype(np.float32)


def byte_scales(space: Any) -> np.ndarray:
    """`[features]`: the upper bound of each uint8 number, and 1 for every other feature."""

    def of_array(leaf: ArraySpace) -> np.ndarray:
        if leaf.discrete or leaf.dtype != np.uint8:
            return np.ones(leaf.choices.sum() if leaf.discrete else leaf.low.size, np.float32)
        return np.maximum(leaf.high, 1).astype(np.float32).reshape(-1)

    return np.concatenate(tree_leaves(map_space(of_array, space)))


class FeatureRanges:
    """For each feature `[features]`: its range's `centre` and `radius`, and whether it is `one_hot`."""

    def __init__(self, space: Any) -> None:
        self.centre, self.radius, one_hot = np.concatenate(tree_leaves(map_space(self._of_array, space)), axis=1)
        self.one_hot = one_hot != 0

    @staticmethod
    def _of_array(space: ArraySpace) -> np.ndarray:
        if space.discrete:
            return np.repeat(np.array([[0], [1], [1]], np.float32), space.choices.sum(), axis=1)
        return np.array([*space.centre_and_radius, np.zeros(space.shape)], np.float32).reshape(3, -1)
