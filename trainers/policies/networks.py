"""Networks as `(init, apply)` pairs over plain pytrees. `apply` runs on NumPy arrays too.

Parameters are a list of layers: perhaps a stem, then dense or convolutional ones, perhaps a recurrent one, and last
the dense output layer.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array, namespace
from ...utils.trees import Tree
from .cnn import DENSE_WIDTH, cnn_kernels, convolutions
from .gru import Recall, init_gru, remember

Activation: TypeAlias = Literal["relu", "tanh", "elu", "gelu", "silu"]
Layers: TypeAlias = Sequence[dict[str, Any]]

LAYER_NORM_EPSILON = 1e-5
GELU_LINEAR, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)
"""Of the polynomial inside the tanh, in the approximation that JAX makes too."""

_ZERO = np.zeros((), np.float32)
NUMPY_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x, out=None: np.maximum(x, _ZERO, out=out),
    "tanh": np.tanh,
    "elu": lambda x, out=None: np.maximum(x, np.expm1(np.minimum(x, _ZERO)), out=out),
    "gelu": lambda x, out=None: np.multiply(x, 0.5 + 0.5 * np.tanh(x * (GELU_LINEAR + GELU_CUBIC * x * x)), out=out),
    "silu": lambda x, out=None: np.multiply(x, 0.5 + 0.5 * np.tanh(0.5 * x), out=out),
}


class Network(NamedTuple):
    """`init(key) -> params`, and `apply(params, inputs [N, ...]) -> outputs [N, out]`."""

    init: Callable[[Array], Tree]
    apply: Callable[[Tree, Any], Array]


class Stem(NamedTuple):
    """What comes before the layers when inputs are more than one array. `apply` gives `[N, width]`.

    `nest` gives its parameters in the form that their author knows.
    """

    init: Callable[[Array], Tree]
    apply: Callable[[Tree, Tree], Array]
    width: int
    nest: Callable[[Tree], Tree] = list


class Inputs(NamedTuple):
    """A network's `values`, where an action `mask [N, options]` or a `recall` goes with them."""

    values: Tree
    mask: Array = None
    recall: Recall | None = None

    @classmethod
    def of(cls, given: Any) -> "Inputs":
        return given if isinstance(given, cls) else cls(given)


def dense(layer: dict[str, Array], inputs: Array) -> Array:
    kernel = layer["kernel"]
    if kernel.shape[1] == 2:  # XLA's CPU kernel for so narrow a product is slower than two with vectors
        return namespace(kernel, inputs).stack([inputs @ kernel[:, 0], inputs @ kernel[:, 1]], 1) + layer["bias"][None]
    return inputs @ kernel + layer["bias"][None]


def _layer_norm(layer: dict[str, Array], values: Array) -> Array:
    centred = values - values.mean(axis=1, keepdims=True)
    std = namespace(values).sqrt((centred * centred).mean(axis=1, keepdims=True) + LAYER_NORM_EPSILON)
    return centred / std * layer["scale"][None] + layer["offset"][None]


class Body(NamedTuple):
    """Everything before the output layer. `shapes` are the kernels' of the dense and convolutional layers, which
    give `width` features. With `layer_norm`, each has a `scale` and an `offset` too.
    """

    shapes: Sequence[tuple[int, ...]]
    activation: Activation
    width: int
    stem: Stem | None = None
    memory_size: int = 0
    layer_norm: bool = False

    def init(self, key: Array, heads: Sequence[tuple[int, int]], output_scale: float | None = None) -> list[Tree]:
        """With output layers whose kernels have the shapes `heads`."""
        layers = _init_layers(key, [*self.shapes, *heads], output_scale)
        for layer in layers[: len(self.shapes)] if self.layer_norm else ():
            layer |= {"scale": jnp.ones_like(layer["bias"]), "offset": jnp.zeros_like(layer["bias"])}
        if self.memory_size:
            layers.insert(len(self.shapes), init_gru(jax.random.fold_in(key, 1), self.width, self.memory_size))
        return [{"stem": self.stem.init(jax.random.fold_in(key, 2))}, *layers] if self.stem else layers

    def embed(self, layers: Layers, values: Tree) -> Array:
        """What the recurrent layer sees, or without one, the output layer."""
        if self.stem:
            values, layers = self.stem.apply(layers[0]["stem"], values), layers[1:]
        if convolving := sum(len(shape) == 4 for shape in self.shapes):
            values = convolutions(layers[:convolving], values)
        for layer in layers[convolving : len(self.shapes)]:
            values = dense(layer, values)
            if self.layer_norm:
                values = _layer_norm(layer, values)
            values = (NUMPY_ACTIVATIONS if namespace(values) is np else vars(jax.nn))[self.activation](values)
        return values

    def hidden(self, layers: Layers, given: Any) -> Array:
        """What the output layer sees, which in a recurrent network is also the new memory."""
        values, _, recall = Inputs.of(given)
        embedded = self.embed(layers, values)
        if not self.memory_size:
            return embedded
        if recall is None:
            raise ValueError("a recurrent network needs its memory; act through Policy.act")
        return remember(layers[-2], embedded, recall)

    def nested(self, params: Tree) -> Tree:
        """`params`, in which each stem's arrays are nested as their author knows them. Their order stays."""

        def is_stem(node: Any) -> bool:
            return isinstance(node, dict) and "stem" in node

        def nest(node: Any) -> Any:
            return {"stem": self.stem.nest(node["stem"])} if self.stem and is_stem(node) else node

        return jax.tree.map(nest, params, is_leaf=is_stem)

    def head_shape(self, outputs: int) -> tuple[int, int]:
        return self.memory_size or self.width, outputs

    def network(self, outputs: int) -> Network:
        return Network(
            lambda key: self.init(key, [self.head_shape(outputs)]),
            lambda layers, inputs: dense(layers[-1], self.hidden(layers, inputs)),
        )


def mlp(
    inputs: int, hidden_sizes: Sequence[int], outputs: int, activation: Activation = "relu", layer_norm: bool = False
) -> Network:
    """A multi-layer perceptron, such as a critic needs.

    Args:
        inputs: the number of input features.
        hidden_sizes: the widths of the hidden layers.
        outputs: the number of outputs, which have no activation.
        activation: `relu`, `tanh`, `elu`, `gelu` or `silu`.
        layer_norm: whether each hidden layer is normalised before its activation.

    Returns:
        A pair of `init(key)`, which gives a list of layers, and `apply(params, inputs)`, from `[N, inputs]` to
        `[N, outputs]`.

    Examples:
        >>> import jax
        >>> from pathrl.trainers.algorithm import mlp
        >>> critic = mlp(3, (16, 16), 1)
        >>> critic.apply(critic.init(jax.random.key(0)), jax.numpy.ones((5, 3))).shape
        (5, 1)
    """
    widths = [inputs, *hidden_sizes]
    return Body([*itertools.pairwise(widths)], activation, widths[-1], layer_norm=layer_norm).network(outputs)


def towers(image_spaces: Sequence[Any], vector_width: int) -> Stem:
    """A CNN for each image, with their outputs beside the vector. It takes `(vector or None, images)`."""
    bodies = [Body(cnn_kernels(space), "relu", DENSE_WIDTH) for space in image_spaces]

    def init(key: Array) -> Tree:
        return [body.init(jax.random.fold_in(key, index), []) for index, body in enumerate(bodies)]

    def apply(params: Tree, inputs: tuple[Array, list[Array]]) -> Array:
        parts = [body.embed(layers, image) for body, layers, image in zip(bodies, params, inputs[1], strict=True)]
        return namespace(*parts).concatenate(parts + [inputs[0]] * bool(vector_width), axis=1)

    return Stem(init, apply, DENSE_WIDTH * len(bodies) + vector_width)


def _init_layers(key: Array, shapes: Sequence[tuple[int, ...]], output_scale: float | None) -> list[dict[str, Array]]:
    """Glorot-uniform weights and zero biases. With `output_scale`, the last layer's lie within that distance of 0."""
    limits = [math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:]))) for shape in shapes]
    if output_scale is not None:
        limits[-1] = output_scale
    # One draw for all layers, because each draw adds to the compile time.
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1), ends[:-1])
    return [
        {"kernel": limit * draw.reshape(shape), "bias": jnp.zeros(shape[-1], jnp.float32)}
        for shape, limit, draw in zip(shapes, limits, draws, strict=True)
    ]
