"""Implicit Q-learning (Kostrikov et al., 2021, arXiv:2110.06169) as pure functions."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.spaces.base import Spaces
from ..replay.storage.n_step import TransitionBatch
from ..replay.stores.transitions import Replay
from ..utils.arrays import Array
from ..utils.awr_utils import advantage_weights
from ..utils.errors import InputError
from ..utils.settings import setting
from ..utils.trees import Tree
from .algorithm import Algorithm, Progress, Update
from .learning.critic_heads import Targets, combined
from .learning.optimizer import Metrics
from .learning.q_learning import FlatLayout
from .learning.regression import regression_loss
from .learning.twin_critics import Critics, Judge, TwinCritics, TwinCriticsConfig, TwinState

__all__ = ["IqlConfig"]

_LEAST_LOG_STD = -5.0  # an action that never varies would take it down without end


@dataclasses.dataclass(frozen=True, kw_only=True)
class IqlConfig(TwinCriticsConfig):
    """The settings of IQL, an offline method for any actions, which never values one that the data lacks.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs iql` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.iql import IqlConfig
        >>> config = Config(dataset="log.hdf5", offline_updates=1000, total_steps=0, agent=IqlConfig(expectile=0.9))
        >>> config.algorithm, config.agent.weight_clip
        ('iql', 100.0)
    """

    algorithm: ClassVar[str] = "iql"

    learning_rate: float = TwinCriticsConfig.with_default("learning_rate", 1e-3)
    hidden_sizes: tuple[int, ...] = TwinCriticsConfig.with_default("hidden_sizes", (128, 128))
    batch_size: int = TwinCriticsConfig.with_default("batch_size", 256)
    multi_step: int = TwinCriticsConfig.with_default("multi_step", 5)
    actor_period: int = TwinCriticsConfig.with_default("actor_period", 1)

    expectile: float = setting(0.7, "The value's; from 0.5, the data's mean, up.", traced=True, above=0, below=1)
    temperature: float = setting(1 / 3, "Divides the advantages, in units of a typical reward.", traced=True, above=0)
    weight_clip: float = setting(100.0, "The largest weight a sample can have.", traced=True, above=0)
    action_std: float = setting(0.5, "The noise on Box actions at first; it is then learned.", traced=True, above=0)
    action_bound_weight: float = setting(10.0, "Penalty on Box means outside the bounds.", traced=True, least=0)
    return_spread: float | None = setting(
        None, "Scale rewards so that the dataset's best return is this far above its worst.", above=0
    )

    def check(self) -> None:
        super().check()
        self.refuse_unused("in IQL", "critic_bins")
        if self.return_spread and self.normalize_returns:
            raise InputError(
                f"agent.return_spread={self.return_spread} and agent.normalize_returns both choose the rewards' units; "
                "switch one of them off"
            )

    @property
    def needs_dataset(self) -> str | None:
        return "agent.return_spread" if self.return_spread else None

    def replay(self) -> Replay:
        return dataclasses.replace(super().replay(), return_spread=self.return_spread)

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes one gradient step of each network on a `TransitionBatch` `[B]`.
        """
        return IqlModel(self, spaces).algorithm(self, init, update)


class IqlModel(TwinCritics):
    """Adds a network like a critic's, which values states alone."""

    def __init__(self, config: IqlConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces, squashed=False)
        self._value = Critics(config, self.views.critic, count=1, action_width=0)
        self.value: FlatLayout = self._value.layout

    def state_values(self, value: Tree, inputs: Tree) -> Array:
        """`[B]`."""
        return self._value.outputs(value, inputs, None)[0][:, 0]


class Value(NamedTuple):
    params: Array
    optimizer: Tree


def init(model: IqlModel, config: IqlConfig, key: Array) -> TwinState:
    key, value_key = jax.random.split(key)
    value = model.value.init(value_key)
    state = model.init(config, key, config.action_std)
    return state._replace(own=Value(value, model.optimizer(config, None).init(model.value.tree(value))))


def expectile_loss(errors: Array, expectile: Array, weights: Array = None) -> Array:
    """Of `errors [B]`, which are the critics' values less the state's."""
    losses = jnp.where(errors > 0, expectile, 1 - expectile) * errors**2
    return (losses if weights is None else weights * losses).mean()


def update(model: IqlModel, config: IqlConfig, state: TwinState, batch: TransitionBatch, progress: Progress) -> Update:
    """One gradient step of the value, and from the new one, of the critics and the actor."""
    state, lesson = model.begin(config, state, batch, progress)
    batch, policy = lesson.batch, model.policy
    logged = combined(model.values(config, state.target_critics, lesson.inputs, batch.actions), config.pessimistic)

    def value_loss(value: Tree, _: None) -> tuple[Array, Metrics]:
        loss = expectile_loss(logged - model.state_values(value, lesson.inputs), config.expectile, batch.weights)
        return loss, {"loss/value": loss}

    optimizer, own = model.optimizer(config, progress), state.own
    params, fitted, metrics = optimizer.step(value_loss, model.value.tree, own.params, own.optimizer, None)
    value = model.value.tree(params)
    now, later = (model.state_values(value, inputs) for inputs in (lesson.inputs, lesson.next_inputs))
    weights = advantage_weights(logged - now, config.temperature, config.weight_clip)
    metrics["train/clipped_weights"] = jnp.float32(weights >= config.weight_clip).mean()

    def objective(outputs: Array, log_std: Array, _: Judge) -> tuple[Array, Metrics]:
        if policy.masked:
            outputs = model.distribution.ruled_out(outputs, policy.mask(batch.observations))
        log_std = None if log_std is None else jnp.maximum(log_std, _LEAST_LOG_STD)
        return regression_loss(
            model.distribution, outputs, log_std, batch.actions, weights, bound_weight=config.action_bound_weight
        )

    if state.reward_moments is not None:
        params = model.value.rescaled(params, lesson.units.factor)
    targets = Targets(batch.rewards + batch.discounts * later)
    critics = model.regress(state._replace(own=Value(params, fitted)), lesson, targets)
    learned = model.finish(critics, lesson, lambda state: model.fit_actor(state, lesson, objective)[0])
    return learned._replace(metrics=learned.metrics | metrics)
