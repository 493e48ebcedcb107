"""Deep Q-learning (Mnih et al., 2015) as pure functions, with double targets, dueling heads and prioritised replay."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..envs.spaces.base import Spaces
from ..replay.storage.n_step import TransitionBatch
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.normalizers import Moments
from ..utils.schedules import Ramp, ramp
from ..utils.settings import setting
from ..utils.trees import Tree
from .algorithm import Algorithm, Progress, Update
from .learning.config import MAX_COUNT
from .learning.extra_loss import Activations
from .learning.minibatches import require_same_shape
from .learning.normalizers import Normalizer, ObservationNormalizer, in_units_of, init_reward_moments
from .learning.q_learning import FlatLayout, ReplayConfig, RewardUnits, td_loss, updated_target, with_statistics
from .policies.distributions import EpsilonGreedy
from .policies.features import Scaling, byte_scales
from .policies.networks import Inputs
from .policies.policy import PolicyParams

__all__ = ["DqnConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DqnConfig(ReplayConfig):
    """The settings of DQN, an off-policy method for discrete actions that learns from a replay buffer.

    Steps are environment steps, summed over the environments, unless a setting says otherwise.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs dqn` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.dqn import DqnConfig
        >>> config = Config(env="CartPole-v1", agent=DqnConfig(dueling=True, layer_norm=True))
        >>> config.algorithm, config.agent.gamma
        ('dqn', 0.99)
    """

    algorithm: ClassVar[str] = "dqn"

    learning_rate: float = ReplayConfig.with_default("learning_rate", 1e-3)
    max_grad_norm: float | None = ReplayConfig.with_default("max_grad_norm", 10.0)
    batch_size: int = ReplayConfig.with_default("batch_size", 32)

    double: bool = setting(True, "The online network chooses the action that the target network values.")
    dueling: bool = setting(False, "Separate heads for the value and the advantages.")
    huber_delta: float | None = setting(1.0, "Where the loss turns linear; None for squared.", traced=True, above=0)
    target_period: int = setting(1000, "Steps between target updates.", traced=True, least=1, most=MAX_COUNT)
    explore_rate: float = setting(1.0, "The chance of a random action, at first.", traced=True, least=0, most=1)
    final_explore_rate: float = setting(0.05, "That chance in the end.", traced=True, least=0, most=1)
    explore_fraction: float = setting(0.1, "The share of `schedule_steps` that it takes.", traced=True, above=0)
    explore_schedule: Ramp = setting("linear", "How it gets there.")

    def check(self) -> None:
        super().check()
        if self.explore_schedule == "exponential" and not (self.explore_rate and self.final_explore_rate):
            raise InputError(
                "agent.explore_schedule=exponential cannot start at or reach 0; raise agent.explore_rate and "
                "agent.final_explore_rate, or choose linear"
            )

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes one gradient step on a `TransitionBatch` `[B]`.

        Raises:
            InputError: the spaces do not suit the algorithm or these settings.
        """
        model = QNetwork(self, spaces)
        return Algorithm(
            init=functools.partial(init, model),
            update=functools.partial(update, model),
            policy=model.policy,
            policy_params=model.policy_params,
            store=lambda num_envs, time_limit: self.replay(),
            standardizes=model.normalizer.active,
        )


class QNetwork:
    """Pure functions of parameters in one flat vector; holds only static settings."""

    def __init__(self, config: DqnConfig, spaces: Spaces) -> None:
        self.policy = policy = config.make_policy(spaces, None, greedy=True)
        assert isinstance(policy.distribution, EpsilonGreedy)
        self.distribution = policy.distribution
        self.normalizer = ObservationNormalizer(config, policy)
        # Even without the normaliser, bytes are too large to go in as they are.
        scales = byte_scales(policy.features.vector_space)[None] if policy.features.vector_space else np.ones(0)
        self._byte_scaling = Scaling(0 * scales, scales) if (scales > 1).any() else None
        self._dueling = config.dueling
        heads = [policy.body.head_shape(outputs) for outputs in [policy.distribution.size] + [1] * config.dueling]
        self.layout = FlatLayout(lambda key: policy.body.init(key, heads), lambda layers: layers[-len(heads) :])

    def layers(self, params: Array) -> list[dict[str, Array]]:
        """Views of each layer's arrays. With dueling, the last two are the advantages' head and the value's."""
        return self.layout.tree(params)

    def acting_layers(self, layers: Tree) -> Tree:
        """`V + A - mean(A)` is linear, so the dueling heads fold into one ordinary layer."""
        if not self._dueling:
            return layers
        *hidden, advantages, value = layers
        return [*hidden, {k: value[k] + x - x.mean(axis=-1, keepdims=True) for k, x in advantages.items()}]

    def policy_params(self, state: "DqnState") -> PolicyParams:
        layers = self.acting_layers(self.layers(state.params))
        return PolicyParams(layers, None, state.scaling or self._byte_scaling, state.explore_rate)

    def values(self, layers: Tree, observations: Tree, scaling: Scaling | None = None) -> Array:
        """`[B, actions]`, in units of the reward scale."""
        return self.activations(layers, scaling, observations).outputs

    def activations(self, layers: Tree, scaling: Scaling | None, observations: Tree) -> Activations:
        inputs, layers = self.policy.inputs(scaling or self._byte_scaling, observations), self.acting_layers(layers)
        hidden = self.policy.body.hidden(layers, inputs)
        return Activations(Inputs.of(inputs).values, hidden, self.policy.head(layers, hidden, inputs))


class DqnState(NamedTuple):
    """`since_target` counts the steps since the target network was last due to move.

    `scaling` follows from `normalizer`. It is kept to spare the host, which acts on every new state, the work.
    """

    params: Array
    target: Array
    optimizer: Tree
    explore_rate: Array
    since_target: Array
    normalizer: Normalizer | None = None
    scaling: Scaling | None = None
    reward_moments: Moments | None = None


def explore_rate(config: DqnConfig, fraction: Array) -> Array:
    rates = config.explore_rate, config.final_explore_rate
    return jnp.float32(ramp(config.explore_schedule, fraction / config.explore_fraction, *rates))


def init(model: QNetwork, config: DqnConfig, key: Array) -> DqnState:
    params = model.layout.init(key)
    optimizer = config.make_optimizer(model.policy, config.learning_rate, config.momentum, None).init(
        model.layers(params)
    )
    rate = jnp.float32(1) if config.warmup_steps else explore_rate(config, 0.0)
    normalizer = model.normalizer.init() if model.normalizer.active else None
    statistics = normalizer, normalizer and model.normalizer.scaling(normalizer), init_reward_moments(config)
    return DqnState(params, jnp.copy(params), optimizer, rate, jnp.int32(0), *statistics)


def td_targets(
    model: QNetwork, double: bool, params: Array, target: Array, batch: TransitionBatch, scaling: Scaling | None = None
) -> Array:
    """`[B]`. With `double` (van Hasselt et al., 2016), the online network chooses the next action."""
    values = model.values(model.layers(target), batch.next_observations, scaling)
    if double:
        best = value_of(values, model.values(model.layers(params), batch.next_observations, scaling).argmax(axis=1))
    else:
        best = values.max(axis=1)
    require_same_shape(best, batch.rewards)
    return batch.rewards + batch.discounts * best


def value_of(values: Array, actions: Array) -> Array:
    """`values [B, actions]` at `actions [B]`."""
    return jnp.where(actions[:, None] == jnp.arange(values.shape[1])[None], values, 0).sum(axis=1)


def update(model: QNetwork, config: DqnConfig, state: DqnState, batch: TransitionBatch, progress: Progress) -> Update:
    """One gradient step, and then a target update for each period that the new steps complete."""
    after = with_statistics(model.normalizer, state, batch, state.since_target, progress.new_steps)
    scale, factor = RewardUnits.between(state, after)
    batch = batch._replace(rewards=in_units_of(scale, batch.rewards))
    targets = td_targets(model, config.double, state.params, state.target, batch, state.scaling)

    def loss(layers: Tree, batch: TransitionBatch) -> tuple[Array, dict[str, Array]]:
        chosen = model.distribution.output_of(batch.actions)
        values = value_of(model.values(layers, batch.observations, state.scaling), chosen)
        mean = td_loss(targets - values, batch.weights, config.huber_delta)
        total = mean, {"loss/td": mean, "train/mean_q": scale * values.mean(), "errors": targets - values}
        if config.extra_loss is None:
            return total
        features_of, params = (
            functools.partial(model.activations, layers, state.scaling),
            model.policy.body.nested(layers),
        )
        return config.extra_loss.added_to(total, config.extra_loss_weight, params, features_of, batch)

    optimizer = config.make_optimizer(model.policy, config.learning_rate, config.momentum, progress)
    params, optimizer_state, metrics = optimizer.step(loss, model.layers, state.params, state.optimizer, batch)

    periods, since_target = jnp.divmod(state.since_target + progress.new_steps, config.target_period)
    rate, errors = explore_rate(config, progress.fraction), metrics.pop("errors")
    metrics |= {"train/explore_rate": rate} | config.scheduled(optimizer.learning_rate, progress.fraction)
    target = updated_target(state.target, params, config.tau, periods)
    if state.reward_moments is not None:
        params, target = model.layout.rescaled(params, factor), model.layout.rescaled(target, factor)
    learned = after._replace(params=params, target=target, optimizer=optimizer_state)
    return Update(learned._replace(explore_rate=rate, since_target=jnp.int32(since_target)), metrics, errors)
