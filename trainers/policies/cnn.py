"""The convolutions of DQN's network (Mnih et al., 2015), and which observations go through them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.spaces.arrays import ArraySpace, space_leaves
from ...utils.arrays import Array, namespace, on_accelerator

Images: TypeAlias = Literal["raw", "scaled", "cnn", "towers", "own"]
"""How a network sees images: as numbers like any other; scaled to [0, 1]; scaled and through the convolutions; the same
for each that is part of a nested observation; or scaled, in the user's own network."""

DENSE_WIDTH = 512

STRIDES, _FILTERS = {8: 4, 4: 2, 3: 1}, (32, 64, 64)  # strides by kernel size
_LEAST_SIDE = 36
_PIECE = 32  # images


def pixel_scales(space: Any, infer: bool) -> tuple[int, ...]:
    """For each array of `space`: the value of a white pixel if it is an image, and otherwise 0.

    Any uint8 array of rank 3 is one. With `infer`, so are grey images and stacks of coloured ones if they are large
    enough for the convolutions, and white is the array's upper bound in place of 255.
    """

    def of_array(leaf: ArraySpace) -> int:
        if leaf.discrete or leaf.dtype != np.uint8:
            return 0
        if not infer:
            return 255 * (len(leaf.shape) == 3)
        is_image = len(leaf.shape) == 3 or (len(leaf.shape) in (2, 4) and fits_cnn(leaf))
        return int(leaf.high.max(initial=1)) * is_image

    return tuple(map(of_array, space_leaves(space)))


def fits_cnn(image: ArraySpace) -> bool:
    return min(image.shape[axis] for axis in image_axes(image.shape)[:2]) >= _LEAST_SIDE


def choose_images(space: Any, force_mlp: bool, infer: bool = True) -> Images:
    """A lone image that is too small for the convolutions is only scaled."""
    images = [*itertools.compress(space_leaves(space), pixel_scales(space, infer))]
    convolved = not force_mlp and any(map(fits_cnn, images))
    if not isinstance(space, ArraySpace):
        return "towers" if convolved else "raw"
    return "cnn" if convolved else "scaled" if images else "raw"


def image_axes(shape: tuple[int, ...]) -> list[int]:
    """The height's and the width's, which are the two largest side by side, and then those of frames and colours."""
    height = max(range(len(shape) - 1), key=lambda axis: shape[axis] * shape[axis + 1])
    return [height, height + 1, *range(height), *range(height + 2, len(shape))]


def channels_last(images: Array) -> Array:
    """`[N, height, width, channels]`, where each colour of each frame is a channel."""
    images = images.transpose(0, *(axis + 1 for axis in image_axes(images.shape[1:])))
    return images.reshape(*images.shape[:3], math.prod(images.shape[3:]))


def cnn_shapes(space: ArraySpace) -> list[tuple[int, ...]]:
    """For each layer: the output's height and width if it is a convolution, and then its kernel's shape."""
    height, width, channels = channels_last(space.low[None]).shape[1:]
    shapes: list[tuple[int, ...]] = []
    for (size, stride), filters in zip(STRIDES.items(), _FILTERS, strict=True):
        height, width = ((side - size) // stride + 1 for side in (height, width))
        shapes.append((height, width, size, size, channels, filters))
        channels = filters
    return [*shapes, (height * width * channels, DENSE_WIDTH)]


def cnn_kernels(space: ArraySpace) -> list[tuple[int, ...]]:
    return [shape[-4:] for shape in cnn_shapes(space)]


def convolutions(layers: Sequence[dict[str, Array]], images: Array) -> Array:
    """Features `[N, features]` of `images [N, height, width, channels]`, with a ReLU after each layer."""
    xp = namespace(layers[0]["kernel"], images)

    def features(values: Array) -> Array:
        for layer in layers:
            values = convolve(layer, values)
            values = np.maximum(values, 0) if xp is np else jax.nn.relu(values)
        return values.reshape(len(values), -1)

    if xp is np or on_accelerator() or len(images) <= 2 * _PIECE or len(images) % _PIECE:
        return features(images)
    # A piece stays in the processor's cache, which saves more than it costs to compute it again for the gradient.
    pieces = images.reshape(-1, _PIECE, *images.shape[1:])
    return jax.lax.map(jax.checkpoint(features), pieces).reshape(len(images), -1)


def convolve(layer: dict[str, Array], images: Array) -> Array:
    """An unpadded convolution of `images [N, height, width, channels]`."""
    kernel, bias = layer["kernel"], layer["bias"][None, None, None]
    xp, stride = namespace(kernel, images), STRIDES[len(kernel)]
    if xp is not np and on_accelerator():
        layouts = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", dimension_numbers=layouts) + bias
    # One matrix product, which NumPy can run too. Inside a loop, the gradient of XLA's own CPU convolution is some
    # twenty times slower. Each stride x stride block becomes one pixel, so that a patch is a few shifted slices.
    reach, blocks = len(kernel) // stride, _to_blocks(images, stride)
    weights = _to_blocks(kernel[None], stride).reshape(reach**2, -1, bias.size)
    if stride == 1:
        return _times(xp.concatenate(_shifts(blocks, reach), axis=-1), weights.reshape(-1, bias.size)) + bias
    # These layers narrow, so it is their outputs that are cheaper to shift.
    each = _times(blocks, weights.swapaxes(0, 1).reshape(blocks.shape[-1], -1))
    return (_shifted_sum if xp is np else _jax_shifted_sum)(each.reshape(*each.shape[:3], reach**2, -1), reach) + bias


def _times(grids: Array, matrix: Array) -> Array:
    return (grids.reshape(-1, len(matrix)) @ matrix).reshape(*grids.shape[:3], -1)


def _to_blocks(grids: Array, side: int) -> Array:
    """`[N, height, width, ...]` to `[N, height // side, width // side, everything in a block]`."""
    count, rows, columns = len(grids), grids.shape[1] // side, grids.shape[2] // side
    split = grids[:, : rows * side, : columns * side].reshape(count, rows, side, columns, -1)
    if side == 2:  # XLA copies slices a row at a time, and transposes number by number
        return namespace(grids).concatenate([split[:, :, 0], split[:, :, 1]], axis=-1)
    return split.swapaxes(2, 3).reshape(count, rows, columns, -1)


def _shifts(grids: Array, reach: int) -> list[Array]:
    """What each place in a `reach` x `reach` kernel sees."""
    height, width = (side - reach + 1 for side in grids.shape[1:3])
    return [grids[:, y : y + height, x : x + width] for y, x in np.ndindex(reach, reach)]


def _shifted_sum(each: Array, reach: int) -> Array:
    """Of `each [N, height, width, place in the kernel, filters]`."""
    return sum(shift[..., place, :] for place, shift in enumerate(_shifts(each, reach)))


def _shifted_sum_gradient(reach: int, _: None, gradient: Array) -> tuple[Array]:
    """JAX's own would pad each shift to the whole size, and add them up."""
    padded = jnp.pad(gradient, ((0, 0), *[(reach - 1, reach - 1)] * 2, (0, 0)))
    return (jnp.stack(_shifts(jax.lax.optimization_barrier(padded), reach)[::-1], axis=3),)


_jax_shifted_sum = jax.custom_vjp(_shifted_sum, nondiff_argnums=(1,))
_jax_shifted_sum.defvjp(lambda each, reach: (_shifted_sum(each, reach), None), _shifted_sum_gradient)
