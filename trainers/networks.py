"""Networks as `(init, apply)` pairs over plain pytrees. `apply` runs on NumPy arrays too."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ..utils.arrays import Array, namespace
from ..utils.trees import Tree
from .convolutions import convolve

Activation: TypeAlias = Literal["relu", "tanh"]

_ZERO = np.zeros((), np.float32)
_JAX_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": jax.nn.relu, "tanh": jnp.tanh}
NUMPY_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda inputs, out=None: np.maximum(inputs, _ZERO, out=out),
    "tanh": np.tanh,
}


class Network(NamedTuple):
    """`init(key) -> params`, and `apply(params, inputs [N, ...]) -> outputs [N, out]`."""

    init: Callable[[Array], Tree]
    apply: Callable[[Tree, Array], Array]


def dense(layer: dict[str, Array], inputs: Array) -> Array:
    kernel = layer["kernel"]
    if kernel.shape[1] == 2:  # XLA's CPU kernel for so narrow a product is slower than two with vectors
        return namespace(kernel, inputs).stack([inputs @ kernel[:, 0], inputs @ kernel[:, 1]], 1) + layer["bias"][None]
    return inputs @ kernel + layer["bias"][None]


def hidden_features(layers: Sequence[dict[str, Array]], inputs: Array, activation: Activation) -> Array:
    """What the output layer sees."""
    for layer in layers[:-1]:
        if layer["kernel"].ndim == 4:
            inputs = convolve(layer, inputs)
        else:
            inputs = dense(layer, inputs.reshape(len(inputs), -1) if inputs.ndim == 4 else inputs)
        inputs = (NUMPY_ACTIVATIONS if namespace(inputs) is np else _JAX_ACTIVATIONS)[activation](inputs)
    return inputs


def layered(shapes: Sequence[tuple[int, ...]], activation: Activation, output_scale: float | None = None) -> Network:
    """Layers with kernels of these shapes, dense or convolutional, with Glorot-uniform weights and zero biases.

    With `output_scale`, the last layer's weights start uniform within that distance of 0.
    """
    limits = [math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:]))) for shape in shapes]
    if output_scale is not None:
        limits[-1] = output_scale

    def init(key: Array) -> list[dict[str, Array]]:
        # One draw for all layers, because each draw adds to the compile time.
        ends = list(itertools.accumulate(map(math.prod, shapes)))
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1), ends[:-1])
        return [
            {"kernel": limit * draw.reshape(shape), "bias": jnp.zeros(shape[-1], jnp.float32)}
            for shape, limit, draw in zip(shapes, limits, draws, strict=True)
        ]

    def apply(layers: Tree, inputs: Array) -> Array:
        return dense(layers[-1], hidden_features(layers, inputs, activation))

    return Network(init, apply)
