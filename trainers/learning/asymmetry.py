"""An actor and a critic that see different keys of the observations (Pinto et al., 2018, arXiv:1710.06542)."""

import dataclasses
from typing import Any, NamedTuple

from ...utils.arrays import Array
from ...utils.normalizers import Moments
from ...utils.settings import setting
from ...utils.trees import Tree
from ..policies.features import Scaling
from ..policies.keys import checked_keys
from ..policies.policy import Policy
from .normalizers import NormalizingConfig, ObservationNormalizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticKeysConfig(NormalizingConfig):
    critic_keys: tuple[str, ...] | None = setting(None, "The keys that the critic sees; by default all.")


class Apart(NamedTuple):
    """In place of one normaliser, scaling or input for both networks."""

    actor: Any
    critic: Any

    @property
    def moments(self) -> Moments:
        """Of normalisers: the critic's, which are the younger if the actor's came from another run."""
        return (self.critic or self.actor).moments


def part_for(network: str, value: Any) -> Any:
    """The "actor"'s or the "critic"'s own, or `value` itself if they share it."""
    return getattr(value, network) if isinstance(value, Apart) else value


class Views:
    """What the two networks see. `critic` is a policy only for the sake of its inputs and its hidden layers."""

    def __init__(self, config: CriticKeysConfig, actor: Policy, shared: bool = False) -> None:
        keys = checked_keys("agent.critic_keys", actor.spaces, config.critic_keys)
        self.actor = self.critic = actor
        self.normalizer: Any = ObservationNormalizer(config, actor)
        if keys != actor.keys and shared:
            config.refuse_unused("with agent.share_network, where the critic sees what the actor does", "critic_keys")
        elif keys != actor.keys:
            self.critic = dataclasses.replace(actor, keys=keys, **config.image_settings(actor.spaces, keys))
            self.normalizer = _Normalizers(self.normalizer, ObservationNormalizer(config, self.critic))

    def each(self, method: str, scaling: Any, *arguments: Any) -> Any:
        """What `Policy.values` or `Policy.inputs` gives, for both."""
        if self.critic is self.actor:
            return getattr(self.actor, method)(scaling, *arguments)
        return Apart(*(getattr(getattr(self, x), method)(part_for(x, scaling), *arguments) for x in Apart._fields))


class _Normalizers:
    """An `ObservationNormalizer` whose states are `Apart`. A part is None where there is nothing to normalise."""

    def __init__(self, *each: ObservationNormalizer) -> None:
        self._each, self.active = each, any(own.active for own in each)

    def _map(self, method: str, *arguments: Any) -> Apart:
        return Apart(
            *(
                getattr(own, method)(*(part_for(network, x) for x in arguments)) if own.active else None
                for network, own in zip(Apart._fields, self._each, strict=True)
            )
        )

    def init(self) -> Apart:
        return self._map("init")

    def adopted(self, normalizer: Apart, scaling: Scaling) -> Apart:
        return normalizer._replace(actor=self._each[0].adopted(normalizer.actor, scaling))

    def scaling(self, normalizer: Apart) -> Apart:
        return self._map("scaling", normalizer)

    def first_scaling(self, before: Apart, after: Apart) -> Apart:
        return self._map("first_scaling", before, after)

    def add(self, normalizer: Apart, observations: Tree, real: Array) -> Apart:
        return self._map("add", normalizer, observations, real)

    def counted(self, normalizer: Apart, states: Array) -> Apart:
        return self._map("counted", normalizer, states)

    def unless_frozen(self, before: Apart, after: Apart) -> Apart:
        return self._map("unless_frozen", before, after)
