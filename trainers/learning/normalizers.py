"""Running normalisers of observations and rewards, so that their units do not decide whether an algorithm learns."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.spaces.arrays import space_leaves
from ...envs.spaces.base import Spaces
from ...utils.arrays import Array, namespace
from ...utils.normalizers import Moments, init_moments, update_moments
from ...utils.pytrees import tree_where
from ...utils.settings import setting
from ...utils.trees import Tree
from ..policies.features import Scaling
from ..policies.keys import actor_keys
from ..policies.policy import Policy
from .config import MAX_COUNT, NetworkConfig

UNVARIED_STD = np.float32(1e30)
"""Divides a feature that has never varied, so that the network sees 0: no weight has been trained on anything else.
Before the first update that is every feature, so no action depends on a guess at the units."""

# What an adopted normaliser counts as having seen. Were it to move quickly, so would the policy that came with it.
_ADOPTED_SAMPLES = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalizingConfig(NetworkConfig):
    normalize_observations: bool = setting(True, "Standardise observations by their running mean and std.")
    normalizer_samples: int | None = setting(
        None, "Freeze those statistics once they have seen this many states.", least=0, most=MAX_COUNT
    )
    observation_clip: float | None = setting(10.0, "Clip standardised observations to this size.", above=0)
    clip_raw_observations: bool = setting(False, "Clip them even without `normalize_observations`.")
    min_std: float | None = setting(None, "A floor on their std, in the observations' own units.", above=0)
    normalize_returns: bool = setting(True, "Learn values in units that the rewards themselves set.")
    actor_keys: tuple[str, ...] | None = setting(
        None,
        "The keys of a Dict observation that the policy sees; by default all but a privileged one, and () for all.",
    )

    def make_policy(self, spaces: Spaces, output_scale: float | None, **others: Any) -> Policy:
        """With these settings' network. `others` are further keywords of `Policy`."""
        keys = others.setdefault("keys", actor_keys(spaces, self.actor_keys))
        others |= self.image_settings(spaces, keys) | {"own_network": self.network, "layer_norm": self.layer_norm}
        if others["images"] in ("cnn", "own"):
            # ReLU and tanh pass, as each is some config's default.
            names = "layer_norm", *["activation"] * (self.activation not in ("relu", "tanh"))
            self.refuse_unused("where the CNN or agent.network takes the hidden layers' place", *names)
        clip = self.observation_clip if self.normalize_observations or self.clip_raw_observations else None
        return Policy(spaces, self.hidden_sizes, self.activation, output_scale, clip, **others)

    def image_settings(self, spaces: Spaces, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
        """An image that no CNN takes is standardised like any other numbers."""
        settings = super().image_settings(spaces, keys)
        return settings | ({"images": "raw"} if self.normalize_observations and settings["images"] == "scaled" else {})


class Normalizer(NamedTuple):
    """Moments of the features, and how many states have been offered to them (it stops at the limit)."""

    moments: Moments
    states_seen: Array


class ObservationNormalizer:
    """Pure functions of a `Normalizer`, for the features of `policy`; holds only static settings."""

    def __init__(self, config: NormalizingConfig, policy: Policy) -> None:
        self._policy, self._min_std, self._limit = policy, config.min_std, config.normalizer_samples
        space = policy.features.vector_space
        self.active = config.normalize_observations and space is not None
        # Where JAX has 64 bits, the mean takes them. Otherwise `Centring` sees to such features on the host.
        wide = self.active and any(leaf.dtype.itemsize > 4 for leaf in space_leaves(space))
        self._dtype = np.float64 if wide and jax.config.read("jax_enable_x64") else np.float32

    def init(self) -> Normalizer:
        """The space's range is the first guess only where the settings rely on its units anyway."""
        ranges, guessing = self._policy.ranges, self._min_std is not None or self._limit == 0
        return Normalizer(init_moments(jnp.asarray(ranges.centre), ranges.radius * guessing), jnp.zeros((), jnp.int32))

    def adopted(self, normalizer: Normalizer, scaling: Scaling) -> Normalizer:
        """`normalizer`, with the statistics of another policy's NumPy `scaling`."""
        moments = init_moments(scaling.mean[0], np.where(scaling.std[0] < UNVARIED_STD, scaling.std[0], 0))
        lost_mean = (scaling.mean[0] - moments.mean).astype(np.float32)
        moments = moments._replace(count=moments.count + _ADOPTED_SAMPLES, lost_mean=lost_mean)
        return normalizer._replace(moments=moments)

    def scaling(self, normalizer: Normalizer) -> Scaling | None:
        """One-hot features are left as they are: standardising would blow up the rare ones."""
        if not self.active:
            return None
        moments, raw = normalizer.moments, self._policy.ranges.one_hot
        xp, mean = namespace(moments.mean), moments.mean
        if self._dtype is np.float64:
            mean = mean.astype(np.float64) + moments.lost_mean
        if self._min_std is None:
            std = xp.where(moments.variance > 0, moments.std, UNVARIED_STD)
        else:
            std = xp.maximum(moments.std, np.float32(self._min_std))
        return Scaling(xp.where(raw, 0, mean)[None], xp.where(raw, 1, std)[None])

    def first_scaling(self, before: Normalizer, after: Normalizer) -> Scaling | None:
        """That of `before`, unless it had seen nothing."""
        return self.scaling(tree_where(before.moments.count == 0, after, before))

    def add(self, normalizer: Normalizer, observations: Tree, real: Array) -> Normalizer:
        """With those of `observations [N, ...]` that are `real [N]`."""
        features = self._policy.features.vector(self._policy.seen(observations), self._dtype)
        return normalizer._replace(moments=update_moments(normalizer.moments, features, real))

    def counted(self, normalizer: Normalizer, states: Array) -> Normalizer:
        """With this many more `states` towards `normalizer_samples`."""
        seen = jnp.minimum(normalizer.states_seen + states, MAX_COUNT if self._limit is None else self._limit)
        return normalizer._replace(states_seen=seen.astype(jnp.int32))

    def unless_frozen(self, before: Normalizer, after: Normalizer) -> Normalizer:
        """`after`, unless `before` had seen enough. A feature that has yet to vary is never frozen."""
        if self._limit is None:
            return after
        frozen = before.states_seen >= self._limit
        settled = frozen & ((before.moments.variance > 0) | (self._min_std is not None))
        kept = (jnp.where(settled, old, new) for old, new in zip(before.moments[1:], after.moments[1:], strict=True))
        return after._replace(moments=Moments(jnp.where(frozen, before.moments.count, after.moments.count), *kept))


def init_reward_moments(config: NormalizingConfig) -> Moments | None:
    """None, which the two functions below pass over, unless returns are normalised."""
    return init_moments(jnp.zeros(()), 0.0) if config.normalize_returns else None


def add_rewards(moments: Moments | None, rewards: Array, real: Array = True) -> Moments | None:
    """Zeros are left out. Otherwise the scale of a sparse reward would follow how often it is found."""
    return moments and update_moments(moments, rewards, real & (rewards != 0))


def reward_scale(moments: Moments | None) -> Array:
    """The size of a typical reward: 0 until there has been one."""
    return jnp.float32(1) if moments is None else moments.root_mean_square


def return_scale(moments: Moments) -> Array:
    """The std of returns, but for those that hardly vary; 0 until there has been a reward."""
    return jnp.maximum(moments.std, 0.1 * jnp.abs(moments.mean))


def in_units_of(scale: Array, values: Array) -> Array:
    """While a scale is 0, so is everything that it measures."""
    return values / jnp.where(scale > 0, scale, 1)
