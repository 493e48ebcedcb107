"""From stored observations to a network's float32 inputs."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..envs.array_spaces import ArraySpace, leaves_in_order, map_space, space_leaves
from ..utils.arrays import Array, namespace
from ..utils.trees import Tree, tree_leaves
from .convolutions import Images, channels_last, fits_cnn, is_image


class Scaling(NamedTuple):
    """What is subtracted from the features, and what they are then divided by: `[1, features]` each."""

    mean: Array
    std: Array


class Features:
    """Splits the observations of `space` into images, which are only scaled, and one vector of everything else.

    `vector_space` is None if there is nothing else. In a user's network, even small images count.
    """

    def __init__(self, space: Any, images: Images) -> None:
        self.space, self._mode, leaves = space, images, space_leaves(space)
        counts_as_image = {"raw": lambda leaf: False, "towers": fits_cnn}.get(images, is_image)
        self._is_image = [*map(counts_as_image, leaves)]
        self.image_spaces = [*itertools.compress(leaves, self._is_image)]
        rest = tuple(leaf for leaf, image in zip(leaves, self._is_image, strict=True) if not image)
        self.vector_space = (rest or None) if self.image_spaces else space

    def vector(self, observations: Tree) -> Array:
        """`[N, features]`, not normalised."""
        if self.image_spaces:
            leaves = zip(leaves_in_order(self.space, observations), self._is_image, strict=True)
            observations = tuple(leaf for leaf, image in leaves if not image)
        return encode(self.vector_space, observations)

    def arranged(self, observations: Tree, vector: Array) -> Tree:
        """What the network takes, given the normalised `vector`."""
        if self._mode == "raw":
            return vector
        chosen = itertools.compress(leaves_in_order(self.space, observations), self._is_image)
        images = [arrange(image, self._mode).astype(np.float32) / 255 for image in chosen]
        if self._mode == "own":
            return self._nested(vector, images)
        return (vector, images) if self._mode == "towers" else images[0]

    def _nested(self, vector: Array, images: list[Array]) -> Tree:
        """Nested as the space is: numbers in their own shape, and choices one-hot `[N, options]`."""
        start, remaining = 0, iter(images)

        def part(leaf: ArraySpace) -> Array:
            nonlocal start
            if is_image(leaf):
                return next(remaining)
            first, start = start, start + _width(leaf)
            return vector[:, first:start].reshape(len(vector), *((-1,) if leaf.discrete else leaf.shape or (1,)))

        return map_space(part, self.space)


def arrange(values: Array, images: Images) -> Array:
    """`values [N, ...]` laid out as the network takes them."""
    return values.reshape(len(values), -1) if images in ("raw", "scaled") else channels_last(values)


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


def _width(leaf: ArraySpace) -> int:
    return int(leaf.choices.sum()) if leaf.discrete else leaf.low.size


def byte_scales(space: Any) -> np.ndarray:
    """`[features]`: the upper bound of each uint8 number, and 1 for every other feature."""

    def of_array(leaf: ArraySpace) -> np.ndarray:
        if leaf.discrete or leaf.dtype != np.uint8:
            return np.ones(_width(leaf), np.float32)
        return np.maximum(leaf.high, 1).astype(np.float32).reshape(-1)

    return np.concatenate([*map(of_array, space_leaves(space))])


class FeatureRanges:
    """For each feature `[features]`: its range's `centre` and `radius`, and whether it is `one_hot`."""

    def __init__(self, space: Any) -> None:
        parts = [np.zeros((3, 0), np.float32), *map(self._of_array, space_leaves(space))]
        self.centre, self.radius, one_hot = np.concatenate(parts, axis=1)
        self.one_hot = one_hot != 0

    @staticmethod
    def _of_array(space: ArraySpace) -> np.ndarray:
        if space.discrete:
            return np.repeat(np.array([[0], [1], [1]], np.float32), space.choices.sum(), axis=1)
        return np.array([*space.centre_and_radius, np.zeros(space.shape)], np.float32).reshape(3, -1)
