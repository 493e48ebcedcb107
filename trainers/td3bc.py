"""TD3+BC (Fujimoto and Gu, 2021, arXiv:2106.06860), with ReBRAC's additions (arXiv:2305.09836)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from ..replay.storage.n_step import TransitionBatch
from ..replay.stores.logged_steps import MarkedBatch
from ..replay.stores.transitions import Replay
from ..utils.arrays import Array
from ..utils.settings import setting
from .learning.normalizers import in_units_of
from .td3 import Td3Config

__all__ = ["Td3bcConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Td3bcConfig(Td3Config):
    """The settings of TD3+BC: TD3 for logged episodes, whose actions it stays close to.

    Given a plain `TransitionBatch`, its `update` takes every row as logged.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs td3bc` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.td3bc import Td3bcConfig
        >>> config = Config(dataset="log.hdf5", offline_updates=1000, total_steps=0, agent=Td3bcConfig(value_weight=10))
        >>> config.algorithm, config.agent.critic_layer_norm
        ('td3bc', True)
    """

    algorithm: ClassVar[str] = "td3bc"

    learning_rate: float = Td3Config.with_default("learning_rate", 1e-3)
    hidden_sizes: tuple[int, ...] = Td3Config.with_default("hidden_sizes", (128, 128))
    batch_size: int = Td3Config.with_default("batch_size", 256)
    multi_step: int = Td3Config.with_default("multi_step", 1)
    # They would pull a clone of varied actions towards the middle.
    invert_gradients: bool = Td3Config.with_default("invert_gradients", False)

    value_weight: float = setting(2.5, "Weight of the critic against cloning; 0 only clones.", traced=True, least=0)
    next_action_penalty: float = setting(
        0.05, "Typical rewards that a target loses for each squared distance from the log.", traced=True, least=0
    )

    @property
    def needs_dataset(self) -> str | None:
        return "TD3+BC"

    def replay(self) -> Replay:
        return dataclasses.replace(super().replay(), marks_logged=True)

    def actor_loss(self, values: Array, actions: Array, batch: TransitionBatch) -> Array:
        marked, size = _marked(batch), jax.lax.stop_gradient(abs(values).mean())
        cloning = (marked.logged * _distances(actions, marked.actions)).mean()
        return cloning - self.value_weight * in_units_of(size, values.mean())

    def next_bonus(self, next_actions: Array, batch: TransitionBatch) -> Array:
        marked = _marked(batch)
        return -self.next_action_penalty * marked.next_logged * _distances(next_actions, marked.next_actions)


def _marked(batch: TransitionBatch | MarkedBatch) -> MarkedBatch:
    return batch if isinstance(batch, MarkedBatch) else MarkedBatch.of(batch, logged=True)


def _distances(actions: Array, logged: Array) -> Array:
    """Mean squares `[B]`. A logged action beyond the bounds was played at them."""
    return ((actions - jnp.clip(logged, -1, 1)) ** 2).mean(axis=1)
