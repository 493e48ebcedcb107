"""A policy: observation normaliser, actor network and action distribution."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..envs.spaces import Spaces, map_space
from ..utils.arrays import Array, namespace
from ..utils.errors import InputError
from ..utils.trees import Tree, all_finite, tree_leaves, tree_take
from .distributions import Categorical, Gaussian, distribution_for
from .features import FeatureRanges, encode
from .networks import Activation, Network, mlp

__all__ = ["TrainedPolicy"]


class Scaling(NamedTuple):
    """What is subtracted from the features, and what they are then divided by: `[1, features]` each."""

    mean: Array
    std: Array


class PolicyParams(NamedTuple):
    network: Tree
    log_std: Array
    scaling: Scaling | None


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """Everything about a policy but its parameters. Its methods run on NumPy arrays and under `jit`."""

    spaces: Spaces
    hidden_sizes: tuple[int, ...]
    activation: Activation
    output_scale: float
    observation_clip: float | None

    @functools.cached_property
    def ranges(self) -> FeatureRanges:
        return FeatureRanges(self.spaces.observation)

    @functools.cached_property
    def distribution(self) -> Categorical | Gaussian:
        return distribution_for(self.spaces.action)

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return len(self.ranges.centre), *self.hidden_sizes, self.distribution.size

    @functools.cached_property
    def network(self) -> Network:
        return mlp(self.layer_sizes, self.activation, self.output_scale)

    def inputs(self, scaling: Scaling | None, observations: Tree) -> Array:
        """Normalised features `[N, features]`."""
        inputs = encode(self.spaces.observation, observations)
        if scaling is not None:
            inputs = (inputs - scaling.mean) / scaling.std
        if self.observation_clip is None:
            return inputs
        xp = namespace(inputs)
        return xp.minimum(xp.maximum(inputs, -self.observation_clip), self.observation_clip)

    def act(
        self, params: PolicyParams, observations: Tree, noise: Array = None, memory: Tree = ()
    ) -> tuple[Array, Tree]:
        """Actions `[N, ...]` in the policy's units, and the memory to carry on with (empty: it is feed-forward).

        `noise` comes from `distribution.draw_noise`; None takes the most likely action.
        """
        outputs = self.network.apply(params.network, self.inputs(params.scaling, observations))
        return self.distribution.sampler(params.log_std)(outputs, noise), memory


class TrainedPolicy:
    """A frozen policy that runs on NumPy. Call it with an observation to get the environment's action."""

    def __init__(self, policy: Policy, params: PolicyParams) -> None:
        self._policy, self._params = policy, params

    @property
    def params(self) -> dict[str, Tree]:
        """The network's layers, the log of the action noise (None for Discrete) and the normaliser."""
        scaling = self._params.scaling
        return {**self._params._asdict(), "scaling": scaling and scaling._asdict()}

    def unpack(self) -> tuple[Policy, PolicyParams]:
        """The pure functions and their parameters, for acting under `jit`."""
        return self._policy, self._params

    @property
    def spaces(self) -> Spaces:
        return self._policy.spaces

    @functools.cached_property
    def _to_env(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.spaces.action.action_converter()

    def __call__(self, observation: Any, *, generator: np.random.Generator | None = None) -> Any:
        """The most likely action, or with `generator` a sampled one. A batch `[N, ...]` gives N actions."""
        try:
            arrays = map_space(lambda _, given: np.asarray(given), self.spaces.observation, observation)
            extra_axes = map_space(lambda leaf, x: x.ndim - len(leaf.shape), self.spaces.observation, arrays)
            batched = set(tree_leaves(extra_axes)) == {1}
        except (ValueError, TypeError, LookupError):
            arrays, batched = observation, False
        self.spaces.check_observation(tree_take(arrays, 0) if batched else arrays)
        if not all_finite(arrays):
            raise InputError("the observation holds a NaN or an infinity; pass finite numbers")
        actions = self.act(arrays if batched else tree_take(arrays, None), generator)
        return actions if batched else actions[0]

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
        return cls(Policy(**fields), PolicyParams(params["network"], params["log_std"], scaling))
