"""`Policy.act` for fixed parameters and a fixed number of environments, in as few NumPy calls as it takes.

Between two environment steps the arithmetic is negligible and each call costs a microsecond or two, while a
jitted call costs as much as a MuJoCo step. So activations live in preallocated `[width + 1, N]` arrays whose last
row is 1, which makes a layer one product, bias included.
"""

import numpy as np

from ..envs.spaces import ArraySpace
from ..replay.collector import Act
from ..utils.trees import Tree
from .features import encode
from .networks import NUMPY_ACTIVATIONS
from .policy import Policy, PolicyParams


def numpy_actor(policy: Policy, params: PolicyParams, num_envs: int) -> Act:
    """`params` must hold NumPy arrays."""
    matrices = [np.ascontiguousarray(np.vstack([layer["kernel"], layer["bias"]]).T) for layer in params.network]
    buffers = [np.ones((matrix.shape[1], num_envs), np.float32) for matrix in matrices]
    hidden = [(m.dot, x, y[:-1]) for m, x, y in zip(matrices, buffers, buffers[1:], strict=False)]
    last_matrix, last_buffer, inputs = matrices[-1], buffers[-1], buffers[0][:-1].T
    nonlinearity, sample = NUMPY_ACTIVATIONS[policy.activation], policy.distribution.sampler(params.log_std)
    space, scaling = policy.spaces.observation, params.scaling
    plain = isinstance(space, ArraySpace) and not space.discrete and len(space.shape) == 1
    clip = None if policy.observation_clip is None else np.array(policy.observation_clip, np.float32)
    negative_clip = None if clip is None else np.array(-clip)

    def act(observations: Tree, noise: np.ndarray) -> np.ndarray:
        inputs[...] = observations if plain else encode(space, observations)
        if scaling is not None:
            np.divide(np.subtract(inputs, scaling.mean, inputs), scaling.std, inputs)
        if negative_clip is not None and clip is not None:
            np.minimum(np.maximum(inputs, negative_clip, out=inputs), clip, out=inputs)
        for multiply, layer_inputs, outputs in hidden:
            nonlinearity(multiply(layer_inputs, outputs), outputs)
        return sample(last_matrix.dot(last_buffer).T, noise)

    return act
