"""What an algorithm is, to a driver."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from ..envs.spaces.base import Spaces, read_spaces
from ..replay.storage.n_step import TransitionBatch
from ..replay.stores.base import Progress, Site, Store
from ..replay.stores.paths import Paths
from ..replay.stores.rollouts import Rollouts
from ..replay.stores.transitions import Replay, Sampling
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.settings import Settings, setting
from ..utils.trees import Tree
from .policies.networks import mlp
from .policies.policy import Policy, PolicyParams

__all__ = [
    "AgentConfig",
    "Algorithm",
    "Paths",
    "Policy",
    "PolicyParams",
    "Progress",
    "Replay",
    "Rollouts",
    "Sampling",
    "TransitionBatch",
    "Update",
    "mlp",
    "read_spaces",
    "setting",
]


class Update(NamedTuple):
    """What an algorithm's `update` returns.

    Attributes:
        state: the new one, nested, shaped and typed as the old one was.
        metrics: scalars under names of your choice, which are logged as they are.
        feedback: for the store. A prioritised `Replay` takes each transition's error, `[B]`.
    """

    state: Any
    metrics: dict[str, Array]
    feedback: Tree = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """Pure functions over one state pytree, and what they need from a driver.

    Attributes:
        init: `(config, key) -> state`.
        update: `(config, state, batch, progress) -> Update`.
        policy: how to act; `policy_params(state)` gives its parameters.
        store: `(num_envs, time_limit) -> Rollouts | Paths | Replay`, or another `Store`.
        with_policy: optional, `(state, PolicyParams) -> state` on NumPy arrays; it lets a run take `init_from`.
        standardizes: whether it sees observations only through a running mean that it subtracts. The driver may then
            take large offsets off them first, while they still have 64 bits.
    """

    init: Callable[[Any, Array], Any]
    update: Callable[[Any, Any, Any, Progress], Update]
    policy: Policy
    policy_params: Callable[[Any], PolicyParams]
    store: Callable[[int, int | None], Store]
    with_policy: Callable[[Any, PolicyParams], Any] | None = None
    standardizes: bool = False

    def act(self, state: Any, observations: Tree, noise: Array = None, memory: Tree = ()) -> tuple[Array, Tree]:
        """Chooses an action for each observation.

        Args:
            state: from `init` or `update`.
            observations: `[N, ...]`, nested as the space is.
            noise: from `policy.distribution.draw_noise(key, (N,))`; None takes the most likely actions.
            memory: `[N, memory_size]` from the last call, or `()` at the episodes' start.

        Returns:
            Actions `[N, ...]` in the policy's units, and the memory to carry on with.
        """
        return self.policy.act(self.policy_params(state), observations, noise, memory)

    def store_at(self, site: Site) -> Store:
        """InputError if the site has a dataset, and the store cannot take one."""
        store = self.store(site.num_envs, site.time_limit)
        if site.logged and not store.takes_dataset:
            raise InputError(
                f"{site.config.algorithm.upper()} cannot learn from a dataset; use --config=iql_offline or "
                "awr_offline, whose run can then start one of PPO through --config.init_from"
            )
        return store


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig(Settings, abc.ABC):
    """An algorithm's settings. Every subclass is a pytree whose leaves are its traced fields."""

    key_prefix: ClassVar[str] = "agent."
    algorithm: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    @abc.abstractmethod
    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions.
        """

    @property
    def has_schedules(self) -> bool:
        """Whether anything follows `Progress.fraction`."""
        return True

    @property
    def decays_to_zero(self) -> bool:
        """Whether learning stops once the schedules have run out."""
        return False

    @property
    def needs_dataset(self) -> str | None:
        """The name of the algorithm, or of a setting that is on, if that means nothing without logged episodes."""
        return None

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        (traced, static), values = _field_names(type(self)), vars(self)
        return [values[name] for name in traced], (traced, tuple([(name, values[name]) for name in static]))

    @classmethod
    def _unflatten(cls, structure: tuple[Any, ...], leaves: Any) -> "AgentConfig":
        traced, static = structure
        config = object.__new__(cls)  # tracers cannot pass the checks, which the real values already have
        vars(config).update(static, **dict(zip(traced, leaves, strict=True)))
        return config


@functools.cache
def _field_names(kind: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The traced ones, and the static ones."""
    fields = dataclasses.fields(kind)
    traced = tuple(field.name for field in fields if field.metadata.get("traced"))
    return traced, tuple(field.name for field in fields if field.name not in traced)


def as_arrays(config: AgentConfig) -> AgentConfig:
    """With 32-bit traced values, also where an environment has switched JAX to 64 bits."""
    narrow = {float: np.float32, int: np.int32}
    return jax.tree.map(lambda value: np.asarray(value, narrow.get(type(value))), config)
