"""`Policy.act` for a fixed number of environments, in as few NumPy calls as it takes.

Between two environment steps the arithmetic is negligible and each call costs a microsecond or two, while a
jitted call costs as much as a MuJoCo step. So activations live in preallocated `[width + 1, N]` arrays whose last
row is 1, which makes a layer one product, bias included.
"""

import numpy as np

from ..envs.spaces import ArraySpace
from ..utils.trees import Tree
from .features import encode
from .networks import NUMPY_ACTIVATIONS
from .policy import Policy, PolicyParams


class NumpyActor:
    """For an MLP. Call it with observations and noise once `load` has given it parameters."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self._policy, space = policy, policy.spaces.observation
        matrices = [np.zeros((outputs, inputs + 1), np.float32) for inputs, outputs in policy.kernel_shapes()]
        buffers = [np.ones((matrix.shape[1], num_envs), np.float32) for matrix in matrices]
        self._layers = [(matrix[:, :-1].T, matrix[:, -1]) for matrix in matrices]
        self._hidden = [(m.dot, x, y[:-1]) for m, x, y in zip(matrices, buffers, buffers[1:], strict=False)]
        self._last_matrix, self._last_buffer, self._inputs = matrices[-1], buffers[-1], buffers[0][:-1].T
        self._nonlinearity = NUMPY_ACTIVATIONS[policy.activation]
        self._plain = isinstance(space, ArraySpace) and not space.discrete and len(space.shape) == 1
        clip = policy.observation_clip
        self._clips = None if clip is None else (np.array(-clip, np.float32), np.array(clip, np.float32))

    def load(self, params: PolicyParams) -> "NumpyActor":
        """`params` must hold NumPy arrays."""
        for (kernel, bias), layer in zip(self._layers, params.network, strict=True):
            kernel[...], bias[...] = layer["kernel"], layer["bias"]
        self._scaling, self._sample = params.scaling, self._policy.sampler(params)
        return self

    def __call__(self, observations: Tree, noise: np.ndarray) -> np.ndarray:
        inputs, scaling, clips, nonlinearity = self._inputs, self._scaling, self._clips, self._nonlinearity
        if self._plain:
            inputs[...] = observations
        elif self._policy.images == "raw":
            inputs[...] = encode(self._policy.spaces.observation, observations)
        else:
            inputs[...], clips = self._policy.inputs(None, observations), None
        if scaling is not None:
            np.divide(np.subtract(inputs, scaling.mean, inputs), scaling.std, inputs)
        if clips is not None:
            np.minimum(np.maximum(inputs, clips[0], out=inputs), clips[1], out=inputs)
        for multiply, layer_inputs, outputs in self._hidden:
            nonlinearity(multiply(layer_inputs, outputs), outputs)
        return self._sample(self._last_matrix.dot(self._last_buffer).T, noise)
