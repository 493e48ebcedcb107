"""Fast acting on the host: `Policy.act` for a fixed number of environments, in as few NumPy calls as it takes.

Between two environment steps the arithmetic is negligible and each call costs a microsecond or two, while a
jitted call costs as much as a MuJoCo step. So activations live in preallocated `[width + 1, N]` arrays whose last
row is 1, which makes a layer one product, bias included.
"""

import numpy as np

from ...envs.spaces.base import ArraySpace
from ...utils.arrays import Array
from ...utils.trees import Tree
from .networks import NUMPY_ACTIVATIONS
from .policy import Policy, PolicyParams
from .trained_policy import acting_function

_THREADED_PRODUCT = 1 << 18  # multiplications; OpenBLAS keeps fewer on one thread anyway


class NumpyActor:
    """For an MLP with no layer norm. Call it with observations and noise once `load` has given it parameters."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self._policy, space = policy, policy.features.space
        # Laid out as the kernels are, so that loading one is a plain copy.
        matrices = [np.zeros((inputs + 1, outputs), np.float32).T for inputs, outputs in policy.kernel_shapes()]
        buffers = [np.ones((matrix.shape[1], num_envs), np.float32) for matrix in matrices]
        self._layers = [(matrix[:, :-1].T, matrix[:, -1]) for matrix in matrices]
        self._hidden = [(m.dot, x, y[:-1]) for m, x, y in zip(matrices, buffers, buffers[1:], strict=False)]
        self._last_matrix, self._last_buffer, self._inputs = matrices[-1], buffers[-1], buffers[0][:-1].T
        self._nonlinearity = NUMPY_ACTIVATIONS[policy.activation]
        self._plain = isinstance(space, ArraySpace) and not space.discrete and len(space.shape) == 1
        self._plain &= not policy.masked
        clip = policy.observation_clip
        self._clips = None if clip is None else (np.array(-clip, np.float32), np.array(clip, np.float32))

    def load(self, params: PolicyParams) -> "NumpyActor":
        """`params` must hold NumPy arrays."""
        for (kernel, bias), layer in zip(self._layers, params.network, strict=True):
            kernel[...], bias[...] = layer["kernel"], layer["bias"]
        self._scaling, self._sample = params.scaling, self._policy.sampler(params)
        self._dtype = np.float32 if params.scaling is None else params.scaling.mean.dtype
        return self

    def __call__(self, observations: Tree, noise: np.ndarray) -> np.ndarray:
        inputs, scaling, clips, nonlinearity = self._inputs, self._scaling, self._clips, self._nonlinearity
        policy = self._policy
        if self._plain:
            features = observations
        elif policy.images == "raw":
            features = policy.features.vector(policy.seen(observations), self._dtype)
        else:
            features, clips = policy.values(None, observations), None
        if scaling is None:
            inputs[...] = features
        else:
            np.divide(np.subtract(features, scaling.mean, inputs), scaling.std, inputs)
        if clips is not None:
            np.minimum(np.maximum(inputs, clips[0], out=inputs), clips[1], out=inputs)
        for multiply, layer_inputs, outputs in self._hidden:
            nonlinearity(multiply(layer_inputs, outputs), outputs)
        outputs = self._last_matrix.dot(self._last_buffer).T
        if policy.masked:
            outputs = policy.distribution.ruled_out(outputs, policy.mask(observations))
        return self._sample(outputs, noise)


class GeneralActor:
    """The same for any other network. A recurrent one keeps `memory [N, size]` up to date, in place."""

    def __init__(self, policy: Policy, memory: Tree) -> None:
        self._act, self._memory = acting_function(policy), memory

    def load(self, params: PolicyParams) -> "GeneralActor":
        self._params = params
        return self

    def __call__(self, observations: Tree, noise: np.ndarray) -> np.ndarray:
        return remembering(self._memory, *self._act(self._params, observations, noise, self._memory))


def remembering(memory: Tree, actions: Array, new_memory: Tree) -> np.ndarray:
    """Overwrites `memory`, unless it is `()`, and returns the actions."""
    if len(memory):
        memory[...] = np.array(new_memory)  # a jitted call may still be reading the old one
    return np.asarray(actions)


class OneThreadActor:
    """Keeps BLAS from threading another's products. Its idle threads spin, on cores that workers and updates need."""

    def __init__(self, actor: NumpyActor | GeneralActor) -> None:
        from threadpoolctl import ThreadpoolController

        self._actor, self._libraries = actor, ThreadpoolController().select(user_api="blas").lib_controllers

    def load(self, params: PolicyParams) -> "OneThreadActor":
        self._actor.load(params)
        return self

    def __call__(self, observations: Tree, noise: np.ndarray) -> np.ndarray:
        before = [(library, library.num_threads) for library in self._libraries]
        try:
            for library, _ in before:
                library.set_num_threads(1)
            return self._actor(observations, noise)
        finally:
            for library, threads in before:
                library.set_num_threads(threads)


def host_actor_for(policy: Policy, num_envs: int, memory: Tree) -> NumpyActor | GeneralActor | OneThreadActor:
    plain = policy.images in ("raw", "scaled") and not (policy.memory_size or policy.layer_norm)
    actor = NumpyActor(policy, num_envs) if plain else GeneralActor(policy, memory)
    return OneThreadActor(actor) if num_envs * policy.weight_count > _THREADED_PRODUCT else actor
