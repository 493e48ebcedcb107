"""A policy's most likely actions as an ONNX model: `TrainedPolicy.act`, written again in ONNX's operators."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ...envs.spaces.arrays import ArraySpace, leaves_in_order, map_space, space_leaves
from ...envs.spaces.base import MASK_KEY
from ...envs.spaces.masks import mask_leaves
from ...utils.errors import InputError
from ...utils.io.tree_files import split_tree
from ...utils.trees import Tree
from .cnn import STRIDES, image_axes
from .distributions import RULED_OUT, EpsilonGreedy
from .features import Scaling
from .networks import GELU_CUBIC, GELU_LINEAR, LAYER_NORM_EPSILON, Activation, Layers
from .onnx_nodes import Graph
from .policy import Policy, PolicyParams
from .trained_policy import TrainedPolicy

__all__ = ["onnx_model"]

_MOST_BYTES = 2**31 - 2**24  # of weights: a protocol buffer holds 2 GiB in all
_MEMORY, _NEXT_MEMORY = "memory", "next_memory"


def onnx_model(trained: TrainedPolicy, version: str, metadata: Mapping[str, str]) -> Any:
    """An `onnx.ModelProto` from `observation [batch, ...]` to `action [batch, ...]`, in the spaces' own dtypes.

    A nested space has an input or output for each array, such as `observation.goal.0`. A recurrent policy also takes
    `memory [batch, size]`, which is zero at an episode's start, and gives `next_memory`.
    """
    policy, params = trained.unpack()
    if policy.own_network is not None:
        raise InputError(
            f"the policy has your own network, {policy.own_network}, and only pathrl's can be written as ONNX; "
            "run it with pathrl.load_policy, or train without agent.network"
        )
    if (size := sum(array.nbytes for array in jax.tree.leaves(params.network))) > _MOST_BYTES:
        raise InputError(f"the network takes {size / 2**30:.1f} GiB and an ONNX file holds 2; use smaller hidden_sizes")
    graph, (inputs, outputs) = Graph(), map(_named_arrays, policy.needed._fields, policy.needed)
    names = iter(inputs)
    observations = map_space(lambda _: next(names), policy.needed.observation)

    hidden = _embedded(graph, policy, params, policy.seen(observations))
    if policy.memory_size:
        hidden = _remembered(graph, params.network[-2], hidden)
    allowed = _allowed(graph, policy, observations) if policy.masked else None
    actions = _actions(graph, policy, _dense(graph, params.network[-1], hidden), allowed)
    for (name, space), values in zip(outputs.items(), actions, strict=True):
        graph.cast(graph.reshape(values, space.shape), space.dtype, output=name)
    if policy.memory_size:
        ones = np.ones(policy.memory_size, np.float32)
        inputs[_MEMORY] = outputs[_NEXT_MEMORY] = ArraySpace(False, -ones, ones)
    return graph.model(inputs, outputs, version, metadata)


def _named_arrays(role: str, space: Any) -> dict[str, ArraySpace]:
    """In the order of the space's parts. The names are those of saved arrays, so no two keys can share one."""
    names = split_tree(map_space(lambda leaf: leaf.low, space))[1]
    return {role + name.removeprefix("tree"): leaf for name, leaf in zip(names, space_leaves(space), strict=True)}


def _embedded(graph: Graph, policy: Policy, params: PolicyParams, seen: Tree) -> str:
    """`Policy.values` and then `Body.embed`: `[N, width]`. `seen` holds the names of the inputs."""
    features, layers = policy.features, params.network
    arrays = dict(zip(leaves_in_order(features.space, seen), space_leaves(features.space), strict=True))
    images = dict(itertools.compress(arrays.items(), features.is_image))
    parts = [
        _pixels(graph, *x, white, policy.convolves) for x, white in zip(images.items(), features.white, strict=True)
    ]
    if policy.images == "towers":
        towers, layers = layers[0]["stem"], layers[1:]
        parts = [_layers(graph, tower, "relu", part) for tower, part in zip(towers, parts, strict=True)]
    dtype = np.float32 if params.scaling is None else params.scaling.mean.dtype
    if others := [_encoded(graph, name, space, dtype) for name, space in arrays.items() if name not in images]:
        parts.append(_normalised(graph, graph.side_by_side(others), params.scaling, policy.observation_clip))
    return _layers(graph, layers[: len(policy.body.shapes)], policy.body.activation, graph.side_by_side(parts))


def _pixels(graph: Graph, name: str, space: ArraySpace, white: int, convolved: bool) -> str:
    """`[N, channels, height, width]`, as ONNX convolves them, or else `[N, pixels]`."""
    pixels = graph.add("Div", graph.cast(name, np.float32), _float32(white))
    if not convolved:
        return graph.add("Flatten", pixels)
    height, width, *channels = image_axes(space.shape)
    pixels = graph.add("Transpose", pixels, perm=[0, *(axis + 1 for axis in (*channels, height, width))])
    return graph.reshape(pixels, (-1, space.shape[height], space.shape[width]))


def _encoded(graph: Graph, name: str, space: ArraySpace, dtype: Any) -> str:
    """`[N, features]`: numbers flattened, choices one-hot."""
    if not space.discrete:
        return graph.add("Flatten", graph.cast(name, dtype))
    choices = graph.add("Sub", graph.add("Flatten", graph.cast(name, np.int64)), space.low.astype(np.int64).ravel())
    repeated = graph.add("Gather", choices, np.repeat(np.arange(space.low.size), space.choices), axis=1)
    return graph.cast(graph.add("Equal", repeated, np.concatenate([*map(np.arange, space.choices)])), dtype)


def _normalised(graph: Graph, vector: str, scaling: Scaling | None, clip: float | None) -> str:
    if scaling is not None:
        centred = graph.cast(graph.add("Sub", vector, np.asarray(scaling.mean)), np.float32)
        vector = graph.add("Div", centred, _float32(scaling.std))
    return vector if clip is None else graph.clip(vector, _float32(-clip), _float32(clip))


def _dense(graph: Graph, layer: Mapping[str, Any], value: str) -> str:
    return graph.add("Gemm", value, _float32(layer["kernel"]), _float32(layer["bias"]))


def _layers(graph: Graph, layers: Layers, activation: Activation, value: str) -> str:
    """Convolutions, if there are any, and then dense layers; each with the activation."""
    convolved = False
    for layer in layers:
        kernel, bias = _float32(layer["kernel"]), _float32(layer["bias"])
        if kernel.ndim == 4:
            size, strides = kernel.shape[:2], [STRIDES[len(kernel)]] * 2
            value = graph.add("Conv", value, kernel.transpose(3, 2, 0, 1), bias, kernel_shape=size, strides=strides)
        else:
            if convolved:  # the dense kernel's rows are in channels-last order
                value = graph.add("Flatten", graph.add("Transpose", value, perm=[0, 2, 3, 1]))
            value = _dense(graph, layer, value)
        if "scale" in layer:
            value = _layer_norm(graph, layer, value)
        value, convolved = _activated(graph, activation, value), kernel.ndim == 4
    return value


def _layer_norm(graph: Graph, layer: Mapping[str, Any], value: str) -> str:
    centred = graph.add("Sub", value, graph.add("ReduceMean", value, axes=[1]))
    variance = graph.add("ReduceMean", graph.add("Mul", centred, centred), axes=[1])
    normed = graph.add("Div", centred, graph.add("Sqrt", graph.add("Add", variance, _float32(LAYER_NORM_EPSILON))))
    return graph.add("Add", graph.add("Mul", normed, _float32(layer["scale"])), _float32(layer["offset"]))


def _activated(graph: Graph, activation: Activation, value: str) -> str:
    if activation not in ("gelu", "silu"):
        return graph.add(activation.capitalize(), value)
    gate = value
    if activation == "gelu":  # (1 + tanh(x)) / 2 is sigmoid(2x)
        square = graph.add("Mul", graph.add("Mul", value, value), _float32(2 * GELU_CUBIC))
        gate = graph.add("Mul", value, graph.add("Add", square, _float32(2 * GELU_LINEAR)))
    return graph.add("Mul", value, graph.add("Sigmoid", gate))


def _remembered(graph: Graph, layer: Mapping[str, Any], value: str) -> str:
    """One step of the GRU, in elementary operators: not every runtime has ONNX's own."""
    size = len(layer["recurrent"])
    drive, fed_back = _dense(graph, layer, value), graph.add("MatMul", _MEMORY, _float32(layer["recurrent"]))
    gates = graph.add("Sigmoid", graph.add("Add", drive, fed_back))
    recalled = graph.add("Mul", graph.columns(gates, 0, size), graph.columns(fed_back, 2 * size, 3 * size))
    candidate = graph.add("Tanh", graph.add("Add", graph.columns(drive, 2 * size, 3 * size), recalled))
    kept = graph.add("Mul", graph.columns(gates, size, 2 * size), graph.add("Sub", _MEMORY, candidate))
    return graph.add("Add", candidate, kept, output=_NEXT_MEMORY)


def _allowed(graph: Graph, policy: Policy, observations: Tree) -> str:
    """`flat_mask`: bool `[N, options]`."""
    (names,) = mask_leaves(policy.spaces, observations[MASK_KEY])
    return graph.side_by_side([graph.add("Flatten", graph.cast(name, bool)) for name in names])


def _actions(graph: Graph, policy: Policy, outputs: str, allowed: str | None) -> Iterator[str]:
    """`ActionCoding.converter` but for shapes and dtypes: `[N, size]` for each of the space's arrays."""
    coding, distribution = policy.spaces.coding, policy.distribution
    spans, options, joint = coding.option_spans, sum(coding.counts), None
    if isinstance(distribution, EpsilonGreedy) and not distribution.single:
        joint = _best_combination(graph, distribution.combinations, spans, outputs, allowed)
    for space, where in zip(space_leaves(coding.space), coding.columns, strict=True):
        if not space.discrete:
            first = options + where.start - len(coding.counts)
            means = graph.columns(outputs, first, first + space.low.size)
            yield _numbers(graph, space, graph.add("Tanh", means) if policy.squashed else means, policy.rescale_actions)
            continue
        if joint is None:
            choices = _best_options(graph, spans[where], outputs, allowed)
        else:
            choices = graph.columns(joint, where.start, where.stop)
        yield graph.add("Add", choices, space.low.astype(np.int64).ravel())


def _best_options(graph: Graph, spans: list[slice], outputs: str, allowed: str | None) -> str:
    """`[N, choices]`, for the neighbouring choices whose logits lie at `spans`."""
    first, last = spans[0].start, spans[-1].stop
    logits = graph.columns(outputs, first, last)
    if allowed is not None:
        logits = graph.add("Where", graph.columns(allowed, first, last), logits, RULED_OUT)
    most = max(span.stop - span.start for span in spans)
    if most * len(spans) == last - first:
        logits = graph.reshape(logits, (len(spans), most))
    else:  # a shorter choice repeats its last option, and ArgMax takes the first of equals
        places = [np.minimum(span.start + np.arange(most), span.stop - 1) - first for span in spans]
        logits = graph.add("Gather", logits, np.array(places, np.int64), axis=1)
    return graph.add("ArgMax", logits, axis=2, keepdims=0)


def _best_combination(
    graph: Graph, combinations: np.ndarray, spans: list[slice], values: str, allowed: str | None
) -> str:
    """`[N, choices]`, from a value for each of `combinations [size, choices]`."""
    combinations = combinations.astype(np.int64)
    if allowed is not None:
        each = graph.add("Gather", graph.cast(allowed, np.float32), combinations + [x.start for x in spans], axis=1)
        whole = graph.cast(graph.add("ReduceMin", each, axes=[2], keepdims=0), bool)
        values = graph.add("Where", whole, values, RULED_OUT)
    return graph.add("Gather", combinations, graph.add("ArgMax", values, axis=1, keepdims=0), axis=0)


def _numbers(graph: Graph, space: ArraySpace, means: str, rescale: bool) -> str:
    precision = np.promote_types(space.dtype, np.float32)
    centre, radius, low, high = (x.astype(precision).ravel() for x in (*space.centre_and_radius, space.low, space.high))
    actions = graph.cast(means, precision)
    if rescale:
        actions = graph.add("Add", graph.add("Mul", actions, radius), centre)
    if space.dtype.kind != "f":
        actions = graph.add("Round", actions)
    return graph.clip(actions, low, high)


def _float32(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)
