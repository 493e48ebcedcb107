"""The convolutions of DQN's network (Mnih et al., 2015), and which observations go through them."""

from typing import Any, Literal, TypeAlias

import jax
import numpy as np

from ..envs.spaces import ArraySpace
from ..utils.arrays import Array, namespace, on_accelerator

Images: TypeAlias = Literal["raw", "scaled", "cnn"]
"""How a network sees an observation: as it is, scaled to [0, 1], or scaled and through the convolutions."""

DENSE_WIDTH = 512

STRIDES, _FILTERS = {8: 4, 4: 2, 3: 1}, (32, 64, 64)  # strides by kernel size
_LEAST_SIDE = 36


def choose_images(space: Any, force_mlp: bool) -> Images:
    """An image is a uint8 Box of rank 3. One too small for the convolutions is only scaled."""
    if not isinstance(space, ArraySpace) or space.discrete or space.dtype != np.uint8 or len(space.shape) != 3:
        return "raw"
    return "scaled" if force_mlp or min(channels_last(space.low[None]).shape[1:3]) < _LEAST_SIDE else "cnn"


def channels_last(images: Array) -> Array:
    """`[N, height, width, channels]`. The channels are whichever of an image's outer axes is shorter."""
    return images.transpose(0, 2, 3, 1) if images.shape[1] < images.shape[3] else images


def cnn_shapes(space: ArraySpace) -> list[tuple[int, ...]]:
    """For each layer: the output's height and width if it is a convolution, and then its kernel's shape."""
    height, width, channels = channels_last(space.low[None]).shape[1:]
    shapes: list[tuple[int, ...]] = []
    for (size, stride), filters in zip(STRIDES.items(), _FILTERS, strict=True):
        height, width = ((side - size) // stride + 1 for side in (height, width))
        shapes.append((height, width, size, size, channels, filters))
        channels = filters
    return [*shapes, (height * width * channels, DENSE_WIDTH)]


def convolve(layer: dict[str, Array], images: Array) -> Array:
    """An unpadded convolution of `images [N, height, width, channels]`."""
    kernel, bias = layer["kernel"], layer["bias"][None, None, None]
    xp, stride = namespace(kernel, images), STRIDES[len(kernel)]
    if xp is not np and on_accelerator():
        layouts = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", dimension_numbers=layouts) + bias
    # One matrix product, which NumPy can run too. Inside a loop, the gradient of XLA's own CPU convolution is some
    # twenty times slower. Each stride x stride block becomes one pixel, so that a patch is a few shifted slices.
    reach = len(kernel) // stride
    blocks, weights = _to_blocks(images, stride), _to_blocks(kernel[None], stride)
    height, width = (side - reach + 1 for side in blocks.shape[1:3])
    patches = xp.concatenate([blocks[:, y : y + height, x : x + width] for y, x in np.ndindex(reach, reach)], axis=-1)
    outputs = patches.reshape(-1, patches.shape[-1]) @ weights.reshape(patches.shape[-1], -1)
    return outputs.reshape(len(images), height, width, -1) + bias


def _to_blocks(grids: Array, side: int) -> Array:
    """`[N, height, width, ...]` to `[N, height // side, width // side, everything in a block]`."""
    count, rows, columns = len(grids), grids.shape[1] // side, grids.shape[2] // side
    split = grids[:, : rows * side, : columns * side].reshape(count, rows, side, columns, side, -1)
    return split.swapaxes(2, 3).reshape(count, rows, columns, -1)
