"""A policy: observation normaliser, actor network and action distribution."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..envs.spaces import Spaces, map_space
from ..utils.arrays import Array, namespace
from ..utils.errors import InputError
from ..utils.trees import Tree, all_finite, tree_leaves, tree_take
from .convolutions import DENSE_WIDTH, Images, channels_last, cnn_shapes
from .distributions import Distribution, Sample, distribution_for
from .features import FeatureRanges, encode
from .networks import Activation, Network, layered

__all__ = ["TrainedPolicy"]


class Scaling(NamedTuple):
    """What is subtracted from the features, and what they are then divided by: `[1, features]` each."""

    mean: Array
    std: Array


class PolicyParams(NamedTuple):
    network: Tree
    log_std: Array
    scaling: Scaling | None
    explore_rate: Array = None


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """Everything about a policy but its parameters. Its methods run on NumPy arrays and under `jit`.

    A `greedy` one's outputs are action values. Without `rescale_actions`, Box actions are in the space's own units.
    """

    spaces: Spaces
    hidden_sizes: tuple[int, ...]
    activation: Activation
    output_scale: float | None
    observation_clip: float | None
    images: Images = "raw"
    greedy: bool = False
    rescale_actions: bool = True

    @functools.cached_property
    def ranges(self) -> FeatureRanges:
        return FeatureRanges(self.spaces.observation)

    @functools.cached_property
    def distribution(self) -> Distribution:
        return distribution_for(self.spaces.action, self.greedy)

    @property
    def nonlinearity(self) -> Activation:
        return "relu" if self.images == "cnn" else self.activation

    def kernel_shapes(self, outputs: int | None = None) -> list[tuple[int, ...]]:
        """Of the policy's network, or of one like it with another number of outputs."""
        outputs = outputs or self.distribution.size
        if self.images == "cnn":
            return [*(shape[-4:] for shape in cnn_shapes(self.spaces.observation)), (DENSE_WIDTH, outputs)]
        return list(itertools.pairwise((len(self.ranges.centre), *self.hidden_sizes, outputs)))

    @property
    def activations_per_sample(self) -> int:
        """How many numbers the layers give for one observation."""
        shapes = cnn_shapes(self.spaces.observation) if self.images == "cnn" else self.kernel_shapes()
        return sum(math.prod(shape[:-4]) * shape[-1] for shape in shapes)

    @functools.cached_property
    def network(self) -> Network:
        return layered(self.kernel_shapes(), self.nonlinearity, self.output_scale)

    def inputs(self, scaling: Scaling | None, observations: Tree) -> Array:
        """Normalised features `[N, features]`, or images `[N, height, width, channels]` for the CNN."""
        if self.images != "raw":
            return self.arrange(observations).astype(np.float32) / 255
        inputs = encode(self.spaces.observation, observations)
        if scaling is not None:
            inputs = (inputs - scaling.mean) / scaling.std
        if self.observation_clip is None:
            return inputs
        xp = namespace(inputs)
        return xp.minimum(xp.maximum(inputs, -self.observation_clip), self.observation_clip)

    def arrange(self, values: Array) -> Array:
        """`values [N, ...]` laid out as the network takes them."""
        return channels_last(values) if self.images == "cnn" else values.reshape(len(values), -1)

    def sampler(self, params: PolicyParams) -> Sample:
        return self.distribution.sampler(params.explore_rate if self.greedy else params.log_std)

    def act(
        self, params: PolicyParams, observations: Tree, noise: Array = None, memory: Tree = ()
    ) -> tuple[Array, Tree]:
        """Actions `[N, ...]` in the policy's units, and the memory to carry on with (empty: it is feed-forward).

        `noise` comes from `distribution.draw_noise`; None takes the most likely action.
        """
        outputs = self.network.apply(params.network, self.inputs(params.scaling, observations))
        return self.sampler(params)(outputs, noise), memory


class TrainedPolicy:
    """A frozen policy that runs on NumPy. Call it with an observation to get the environment's action."""

    def __init__(self, policy: Policy, params: PolicyParams) -> None:
        self._policy, self._params = policy, params

    @property
    def params(self) -> dict[str, Tree]:
        """The network's layers, the log of the action noise (None for Discrete), the normaliser, and DQN's ε."""
        network, log_std, scaling, explore_rate = self._params
        found = {"network": network, "log_std": log_std, "scaling": scaling and scaling._asdict()}
        return found | ({"explore_rate": explore_rate} if self._policy.greedy else {})

    def unpack(self) -> tuple[Policy, PolicyParams]:
        """The pure functions and their parameters, for acting under `jit`."""
        return self._policy, self._params

    @property
    def spaces(self) -> Spaces:
        return self._policy.spaces

    def fitted_to(self, spaces: Spaces) -> "TrainedPolicy":
        """The same policy for spaces that differ from its own only in the bounds and dtypes of their numbers.

        A policy that was learned without an environment has the bounds that its data had.
        """
        if spaces == self.spaces:
            return self
        policy, params = dataclasses.replace(self._policy, spaces=spaces), self._params
        if not spaces.alike(self.spaces):
            raise InputError(f"the policy is for {self.spaces}, not {spaces}; use the environment that it learned")
        if not spaces.action.discrete and policy.rescale_actions:
            old_centre, old_radius = (part.reshape(-1) for part in self.spaces.action.centre_and_radius)
            centre, radius = (part.reshape(-1) for part in spaces.action.centre_and_radius)
            radius = np.where(radius > 0, radius, 1)
            stretch, shift = (old_radius / radius).astype(np.float32), (old_centre - centre) / radius
            *hidden, last = params.network
            last = {"kernel": last["kernel"] * stretch[None], "bias": np.float32(last["bias"] * stretch + shift)}
            log_std = params.log_std + np.log(np.where(stretch > 0, stretch, 1))
            params = params._replace(network=[*hidden, last], log_std=log_std)
        return TrainedPolicy(policy, params)

    @functools.cached_property
    def _to_env(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.spaces.coding.converter(rescale=self._policy.rescale_actions)

    def __call__(self, observation: Any, *, generator: np.random.Generator | None = None) -> Any:
        """The most likely action, or with `generator` a sampled one. A batch `[N, ...]` gives N actions."""
        observations, batched = self.as_batch(observation)
        actions = self.act(observations, generator)
        return actions if batched else actions[0]

    def as_batch(self, observation: Any) -> tuple[Tree, bool]:
        """One observation or several as checked arrays `[N, ...]`, and whether they came as a batch."""
        try:
            arrays = map_space(lambda _, given: np.asarray(given), self.spaces.observation, observation)
            extra_axes = map_space(lambda leaf, x: x.ndim - len(leaf.shape), self.spaces.observation, arrays)
            batched = set(tree_leaves(extra_axes)) == {1}
        except (ValueError, TypeError, LookupError):
            arrays, batched = observation, False
        self.spaces.check_observation(tree_take(arrays, 0) if batched else arrays)
        if not all_finite(arrays):
            raise InputError("the observation holds a NaN or an infinity; pass finite numbers")
        return arrays if batched else tree_take(arrays, None), batched

    def act(self, observations: Tree, generator: np.random.Generator | None = None) -> np.ndarray:
        """The environment's actions `[N, ...]` for arrays of observations `[N, ...]`, unchecked."""
        noise = None
        if generator is not None:
            noise = self._policy.distribution.draw_noise(generator, (len(tree_leaves(observations)[0]),))
        return self._to_env(self._policy.act(self._params, observations, noise)[0])

    def state_dict(self) -> dict[str, Tree]:
        fields = {field.name: getattr(self._policy, field.name) for field in dataclasses.fields(self._policy)}
        return {**fields, "spaces": self.spaces.to_tree(), "params": self.params}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tree]) -> "TrainedPolicy":
        fields = {**state, "spaces": Spaces.from_tree(state["spaces"])}
        params = fields.pop("params")
        scaling = params["scaling"] and Scaling(**params["scaling"])
        return cls(Policy(**fields), PolicyParams(**params | {"scaling": scaling}))
