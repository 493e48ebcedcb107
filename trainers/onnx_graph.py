"""A policy's most likely actions as an ONNX model: `TrainedPolicy.act`, written again in ONNX's operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..envs.spaces import ArraySpace, map_space
from ..utils.errors import InputError
from ..utils.imports import import_extra
from ..utils.tree_files import split_tree
from ..utils.trees import Tree
from .convolutions import STRIDES
from .features import Scaling
from .policy import Policy
from .trained_policy import TrainedPolicy

__all__ = ["onnx_model"]

# Those of ONNX 1.8 (2020), which has every operator used here. Runtimes refuse versions newer than themselves.
OPSET, IR_VERSION = 13, 7

_MOST_BYTES = 2**31 - 2**24  # of weights: a protocol buffer holds 2 GiB in all
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh"}


class _Graph:
    """A graph as it is built. A value is its name; an array among a node's inputs becomes a constant."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "exporting a policy", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], output, **attributes))
        return output

    def cast(self, value: str, dtype: Any, output: str = "") -> str:
        return self.add("Cast", value, to=self._element_type(dtype), output=output)

    def clip(self, value: str, low: np.ndarray, high: np.ndarray) -> str:
        """ONNX's own Clip takes only scalar bounds."""
        return self.add("Min", self.add("Max", value, low), high)

    def port(self, name: str, space: ArraySpace) -> Any:
        """An input or output `[batch, *space.shape]`."""
        shape = ["batch", *space.shape]
        return self.onnx.helper.make_tensor_value_info(name, self._element_type(space.dtype), shape)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _element_type(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def onnx_model(trained: TrainedPolicy, version: str, metadata: Mapping[str, str]) -> Any:
    """An `onnx.ModelProto` from observations `[batch, ...]` to `action [batch, ...]`, in the spaces' own dtypes.

    The input is `observation`, or for a nested space one for each array, such as `observation.goal.0`.
    """
    graph, (policy, params) = _Graph(), trained.unpack()
    if (size := sum(array.nbytes for layer in params.network for array in layer.values())) > _MOST_BYTES:
        raise InputError(f"the network takes {size / 2**30:.1f} GiB and an ONNX file holds 2; use smaller hidden_sizes")
    inputs = _named_inputs(policy.spaces.observation)
    outputs = _network(graph, policy, params.network, _features(graph, policy, params.scaling, inputs))
    action = graph.cast(_actions(graph, policy, outputs), policy.spaces.action.dtype, output="action")

    helper, ports = graph.onnx.helper, [graph.port(name, space) for name, space in inputs.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", ports, [graph.port(action, policy.spaces.action)], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pathrl",
        producer_version=version,
    )
    helper.set_model_props(model, {"pathrl_version": version, **metadata})
    return model


def _named_inputs(space: Any) -> dict[str, ArraySpace]:
    """In the order of the features. The names are those of saved arrays, so no two keys can share one."""
    leaves: list[ArraySpace] = []
    map_space(leaves.append, space)
    names = split_tree(map_space(lambda leaf: leaf.low, space))[1]
    return {"observation" + name.removeprefix("tree"): leaf for name, leaf in zip(names, leaves, strict=True)}


def _features(graph: _Graph, policy: Policy, scaling: Scaling | None, inputs: Mapping[str, ArraySpace]) -> str:
    """`Policy.inputs`: `[N, features]`, but for the CNN `[N, channels, height, width]`, as ONNX convolves them."""
    if policy.images != "raw":
        ((name, space),) = inputs.items()
        pixels = graph.add("Div", graph.cast(name, np.float32), np.array(255, np.float32))
        if policy.images == "scaled":
            return graph.add("Flatten", pixels)
        channels_last = policy.arrange(space.low[None]).shape[1:] == space.shape
        return graph.add("Transpose", pixels, perm=[0, 3, 1, 2]) if channels_last else pixels
    parts = [_encoded(graph, name, space) for name, space in inputs.items()]
    features = graph.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    if scaling is not None:
        features = graph.add("Div", graph.add("Sub", features, _float32(scaling.mean)), _float32(scaling.std))
    if (clip := policy.observation_clip) is not None:
        features = graph.clip(features, _float32(-clip), _float32(clip))
    return features


def _encoded(graph: _Graph, name: str, space: ArraySpace) -> str:
    """`[N, features]`: numbers flattened, choices one-hot."""
    if not space.discrete:
        return graph.add("Flatten", graph.cast(name, np.float32))
    choices = graph.add("Sub", graph.add("Flatten", graph.cast(name, np.int64)), space.low.astype(np.int64).ravel())
    repeated = graph.add("Gather", choices, np.repeat(np.arange(space.low.size), space.choices), axis=1)
    return graph.cast(graph.add("Equal", repeated, np.concatenate([*map(np.arange, space.choices)])), np.float32)


def _network(graph: _Graph, policy: Policy, layers: Tree, value: str) -> str:
    """The actor's outputs `[N, size]`."""
    convolved = False
    for number, layer in enumerate(layers, start=1):
        kernel, bias = _float32(layer["kernel"]), _float32(layer["bias"])
        if kernel.ndim == 4:
            size, strides = kernel.shape[:2], [STRIDES[len(kernel)]] * 2
            value = graph.add("Conv", value, kernel.transpose(3, 2, 0, 1), bias, kernel_shape=size, strides=strides)
        else:
            if convolved:  # the dense kernel's rows are in channels-last order
                value = graph.add("Flatten", graph.add("Transpose", value, perm=[0, 2, 3, 1]))
            value = graph.add("Gemm", value, kernel, bias)
        convolved = kernel.ndim == 4
        if number < len(layers):
            value = graph.add(_ACTIVATIONS[policy.nonlinearity], value)
    return value


def _actions(graph: _Graph, policy: Policy, outputs: str) -> str:
    """`ActionCoding.converter` but for its last cast: `[N, *shape]`."""
    space = policy.spaces.action
    if space.discrete:
        return graph.add("Add", graph.add("ArgMax", outputs, axis=1, keepdims=0), space.low.astype(np.int64))
    precision = np.promote_types(space.dtype, np.float32)
    centre, radius, low, high = (x.astype(precision).ravel() for x in (*space.centre_and_radius, space.low, space.high))
    actions = graph.cast(outputs, precision)
    if policy.rescale_actions:
        actions = graph.add("Add", graph.add("Mul", actions, radius), centre)
    if space.dtype.kind != "f":
        actions = graph.add("Round", actions)
    return graph.add("Reshape", graph.clip(actions, low, high), np.array([0, *space.shape], np.int64))  # 0 keeps N


def _float32(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)
