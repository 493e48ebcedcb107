"""What SAC, TD3 and IQL share: an actor, two critics of its actions, and the steps that train both."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ...envs.spaces.base import Spaces
from ...replay.storage.n_step import TransitionBatch
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.hashing import next_noise
from ...utils.normalizers import Moments
from ...utils.pytrees import tree_where
from ...utils.settings import setting
from ...utils.trees import Tree
from ..algorithm import Algorithm, Progress, Update
from ..policies.features import Scaling
from ..policies.networks import Activation, Body, dense
from ..policies.policy import Policy, PolicyParams
from .asymmetry import CriticKeysConfig, Views, part_for
from .critic_heads import BinnedHead, ScalarHead, Targets
from .extra_loss import Activations
from .normalizers import Normalizer, in_units_of, init_reward_moments
from .optimizer import Metrics, Optimizer
from .q_learning import (
    STEPS_BETWEEN_STATISTICS,
    FlatLayout,
    ReplayConfig,
    RewardUnits,
    updated_target,
    with_statistics,
)

_OUTPUT_SCALE = 0.01
# An actor that came from another run stays as it is for this many updates: new critics would only undo it.
_HEAD_START = 2000

Judge: TypeAlias = Callable[[Array], list[Array]]
"""From an action for each of a batch's states to each critic's values `[B]`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TwinCriticsConfig(ReplayConfig, CriticKeysConfig):
    learning_rate: float = ReplayConfig.with_default("learning_rate", 2e-3)
    activation: Activation = ReplayConfig.with_default("activation", "relu")
    batch_size: int = ReplayConfig.with_default("batch_size", 128)
    rollout_steps: int = ReplayConfig.with_default("rollout_steps", 8)
    gradient_steps: int = ReplayConfig.with_default("gradient_steps", 4)
    buffer_size: int = ReplayConfig.with_default("buffer_size", 1_000_000)
    multi_step: int = ReplayConfig.with_default("multi_step", 3)
    tau: float = ReplayConfig.with_default("tau", 0.02)

    critic_hidden_sizes: tuple[int, ...] = setting((128, 128), "The critics' own `hidden_sizes`.", least=1, most=2**14)
    critic_layer_norm: bool = setting(True, "Normalise each of their hidden layers before its activation.")
    actor_period: int = setting(2, "Gradient steps for each of the actor and the targets.", least=1, most=2**20)
    pessimistic: bool = setting(True, "Go by the smaller of the two critics; off, by their mean.")
    critic_bins: int | None = setting(
        None, "Returns whose chances a critic gives; None for one value.", least=3, most=255
    )

    @property
    def has_schedules(self) -> bool:
        return self.schedule != "constant" or bool(self.warmup_fraction) or self.prioritized

    def head(self) -> ScalarHead | BinnedHead:
        return BinnedHead.spanning(self.critic_bins, self.gamma**self.multi_step) if self.critic_bins else ScalarHead()

    def check(self) -> None:
        super().check()
        if self.critic_bins and not self.normalize_returns:
            raise InputError(
                f"agent.critic_bins={self.critic_bins} needs agent.normalize_returns, which fits returns into them; "
                "switch that on, or set agent.critic_bins=None"
            )


class TwinState(NamedTuple):
    """Networks are flat vectors, and `own` is the algorithm's. `updates` is negative while the actor must wait.

    `clock` counts steps towards the next statistics, and `scaling` follows from `normalizer`.
    """

    actor: Array
    critics: Array
    target_critics: Array
    actor_optimizer: Tree
    critic_optimizer: Tree
    own: Any
    key: Array
    updates: Array
    clock: Array
    warming_up: Array
    actor_loss: Array
    normalizer: Normalizer | None
    scaling: Scaling | None
    reward_moments: Moments | None


class Lesson(NamedTuple):
    """What one update learns from: a `batch` with rewards in `units`, its networks' inputs, and two noises."""

    config: Any
    progress: Progress
    batch: TransitionBatch
    units: RewardUnits
    scaling: Scaling | None
    inputs: Tree
    next_inputs: Tree
    noise: Array


class Critics:
    """`count` networks that value a state, or a state and an action that is coded as `action_width` numbers.

    They share an encoder of their own where the actor has a CNN or a user's network. Each then has its hidden layers,
    which take the action beside the features, and its head.
    """

    def __init__(self, config: TwinCriticsConfig, policy: Policy, count: int, action_width: int) -> None:
        self._encoder = body = policy.body
        if policy.images not in ("cnn", "own"):
            self._encoder = Body([], body.activation, policy.kernel_shapes()[0][0], body.stem)
        widths = [self._encoder.width + action_width, *config.critic_hidden_sizes]
        shapes = [*itertools.pairwise(widths)]
        self._body = Body(shapes, config.activation, widths[-1], layer_norm=config.critic_layer_norm)
        self._count, self._outputs, self._counts = count, config.critic_bins or 1, policy.spaces.coding.counts
        self.layout = FlatLayout(self._init, lambda critics: critics["outputs"])

    def _init(self, key: Array) -> Tree:
        *keys, encoder_key = jax.random.split(key, self._count + 1)
        each = [self._body.init(own, [self._body.head_shape(self._outputs)], _OUTPUT_SCALE) for own in keys]
        encoder = self._encoder.init(encoder_key, [(1, 1)])[:-1] if self._encoder.shapes or self._encoder.stem else []
        return {"encoder": encoder, "hidden": [layers[:-1] for layers in each], "outputs": [x[-1] for x in each]}

    def hidden(self, critics: Tree, inputs: Tree, actions: Array) -> list[Array]:
        """Choices go in one-hot."""
        parts = [self._encoder.embed(critics["encoder"], part_for("critic", inputs))]
        if actions is not None:
            columns = actions.reshape(len(actions), -1)
            parts += [
                jax.nn.one_hot(jnp.int32(columns[:, k]), n, dtype=jnp.float32) for k, n in enumerate(self._counts)
            ]
            parts.append(jnp.float32(columns[:, len(self._counts) :]))
        joined = jnp.concatenate(parts, axis=1)
        return [self._body.embed(layers, joined) for layers in critics["hidden"]]

    def outputs(self, critics: Tree, inputs: Tree, actions: Array) -> list[Array]:
        """Each one's, `[B, size]`."""
        hidden = self.hidden(critics, inputs, actions)
        return [dense(layer, own) for layer, own in zip(critics["outputs"], hidden, strict=True)]


class TwinCritics:
    """Pure functions of a `TwinState`; holds only static settings. `greedy` and `squashed` are the policy's."""

    def __init__(self, config: TwinCriticsConfig, spaces: Spaces, greedy: bool = False, squashed: bool = True) -> None:
        self.policy = policy = config.make_policy(spaces, _OUTPUT_SCALE, squashed=squashed, greedy=greedy)
        self.distribution: Any = policy.distribution
        self.views = views = Views(config, policy)
        self.normalizer = views.normalizer
        self._critics = Critics(config, views.critic, 2, sum(spaces.coding.counts) + spaces.coding.numbers)
        self.actor, self.critics = FlatLayout(self._init_actor), self._critics.layout
        self.judged = self._critics.outputs

    def algorithm(self, config: TwinCriticsConfig, init: Callable[..., Any], update: Callable[..., Any]) -> Algorithm:
        """Of functions that take this object first."""
        return Algorithm(
            init=functools.partial(init, self),
            update=functools.partial(update, self),
            policy=self.policy,
            policy_params=self.policy_params,
            store=lambda num_envs, time_limit: config.replay(),
            with_policy=self.with_policy,
            standardizes=self.normalizer.active,
        )

    def _init_actor(self, key: Array, action_std: Array = 1.0) -> Tree:
        log_std = None if self.policy.squashed else self.distribution.init_log_std(action_std)
        return {"network": self.policy.network.init(key)} | ({} if log_std is None else {"log_std": log_std})

    def optimizer(self, config: TwinCriticsConfig, progress: Progress | None) -> Optimizer:
        return config.make_optimizer(self.policy, config.learning_rate, config.momentum, progress)

    def init(self, config: TwinCriticsConfig, key: Array, action_std: Array = 1.0) -> TwinState:
        """`action_std` is for a policy that learns a noise of its own."""
        key, actor_key, critic_key = jax.random.split(key, 3)
        actor, critics = ravel_pytree(self._init_actor(actor_key, action_std))[0], self.critics.init(critic_key)
        optimizer = self.optimizer(config, None)
        normalizer = self.normalizer.init() if self.normalizer.active else None
        return TwinState(
            actor=actor,
            critics=critics,
            target_critics=jnp.copy(critics),
            actor_optimizer=optimizer.init(self.actor.tree(actor)),
            critic_optimizer=optimizer.init(self.critics.tree(critics)),
            own=None,
            key=jax.random.key_data(key),
            updates=jnp.int32(0),
            clock=jnp.int32(0),
            warming_up=jnp.float32(config.warmup_steps > 0),
            actor_loss=jnp.float32(0),
            normalizer=normalizer,
            scaling=self.normalizer.scaling(normalizer) if normalizer else None,
            reward_moments=init_reward_moments(config),
        )

    def policy_params(self, state: TwinState) -> PolicyParams:
        actor, scaling = self.actor.tree(state.actor), part_for("actor", state.scaling)
        if not self.policy.squashed:
            return PolicyParams(actor["network"], actor.get("log_std"), scaling)
        return PolicyParams(actor["network"], getattr(state.own, "log_std", None), scaling, state.warming_up)

    def with_policy(self, state: TwinState, given: PolicyParams) -> TwinState:
        """`state`, which acts as `given` does from the first step on."""
        parts = {key: getattr(given, key) for key in self.actor.tree(state.actor)}
        actor = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(parts)])
        if state.normalizer is not None and given.scaling is not None:
            normalizer = self.normalizer.adopted(state.normalizer, given.scaling)
            state = state._replace(normalizer=normalizer, scaling=self.normalizer.scaling(normalizer))
        return state._replace(actor=actor, updates=np.int32(-_HEAD_START), warming_up=np.float32(0))

    def outputs(self, actor: Array, inputs: Tree) -> Array:
        """`[B, size]`, of a flat actor."""
        return self.policy.network.apply(self.actor.tree(actor)["network"], part_for("actor", inputs))

    def values(self, config: TwinCriticsConfig, critics: Array, inputs: Tree, actions: Array) -> list[Array]:
        """Each flat critic's, `[B]`."""
        return [*map(config.head().values, self.judged(self.critics.tree(critics), inputs, actions))]

    def begin(
        self, config: TwinCriticsConfig, state: TwinState, batch: TransitionBatch, progress: Progress
    ) -> tuple[TwinState, Lesson]:
        """The state with the batch's statistics and with its warm-up over, and the lesson."""
        after = with_statistics(self.normalizer, state, batch, state.clock, progress.new_steps)
        units = RewardUnits.between(state, after)
        batch = batch._replace(rewards=in_units_of(units.scale, batch.rewards))
        now, later = (
            self.views.each("values", after.scaling, x) for x in (batch.observations, batch.next_observations)
        )
        key, noise = next_noise(state.key, (2, len(batch.rewards), self.policy.spaces.coding.numbers))
        clock = jnp.int32((state.clock + progress.new_steps) % STEPS_BETWEEN_STATISTICS)
        after = after._replace(key=key, clock=clock, warming_up=jnp.float32(0))
        return after, Lesson(config, progress, batch, units, after.scaling, now, later, noise)

    def fit_critics(self, state: TwinState, lesson: Lesson, next_actions: Array, bonus: Array = 0.0) -> Update:
        """One gradient step of both towards the target critics at `next_actions`, plus a `bonus [B]`."""
        config, batch = lesson.config, lesson.batch
        following = self.judged(self.critics.tree(state.target_critics), lesson.next_inputs, next_actions)
        rewards = batch.rewards + batch.discounts * bonus
        return self.regress(
            state, lesson, config.head().targets(following, rewards, batch.discounts, config.pessimistic)
        )

    def regress(self, state: TwinState, lesson: Lesson, targets: Targets) -> Update:
        """One gradient step of both towards `targets`."""
        config, batch, head = lesson.config, lesson.batch, lesson.config.head()

        def loss(critics: Tree, _: None) -> tuple[Array, Metrics]:
            both = self.judged(critics, lesson.inputs, batch.actions)
            mean, (first, second) = sum(head.loss(x, targets, batch.weights) for x in both) / 2, map(head.values, both)
            errors = (abs(targets.values - first) + abs(targets.values - second)) / 2
            total = mean, {"loss/td": mean, "train/mean_q": lesson.units.scale * first.mean(), "errors": errors}
            return self._with_extra_loss(lesson, self.actor.tree(state.actor), critics, total)

        optimizer = self.optimizer(config, lesson.progress)
        critics, fitted, metrics = optimizer.step(loss, self.critics.tree, state.critics, state.critic_optimizer, None)
        errors = metrics.pop("errors")
        metrics |= config.scheduled(optimizer.learning_rate, lesson.progress.fraction)
        return Update(state._replace(critics=critics, critic_optimizer=fitted), metrics, errors)

    def fit_actor(
        self, state: TwinState, lesson: Lesson, objective: Callable[[Array, Array, Judge], tuple[Array, Metrics]]
    ) -> tuple[TwinState, Metrics]:
        """One gradient step on `objective(outputs, log_std, judge) -> (loss, metrics)`."""
        config, critics = lesson.config, self.critics.tree(state.critics)
        judge = functools.partial(self.values, config, state.critics, lesson.inputs)

        def loss(actor: Tree, _: None) -> tuple[Array, Metrics]:
            outputs = self.policy.network.apply(actor["network"], part_for("actor", lesson.inputs))
            value, metrics = objective(outputs, actor.get("log_std"), judge)
            return self._with_extra_loss(lesson, actor, critics, (value, metrics | {"loss/actor": value}))

        optimizer = self.optimizer(config, lesson.progress)
        actor, fitted, metrics = optimizer.step(loss, self.actor.tree, state.actor, state.actor_optimizer, None)
        return state._replace(actor=actor, actor_optimizer=fitted, actor_loss=metrics["loss/actor"]), metrics

    def finish(self, fitted: Update, lesson: Lesson, improve: Callable[[TwinState], TwinState]) -> Update:
        """Every `actor_period` updates, calls `improve` for the actor's step and moves the target critics."""
        config, state = lesson.config, fitted.state

        def due(state: TwinState) -> TwinState:
            state = tree_where(state.updates > 0, improve(state), state)
            target_critics = updated_target(state.target_critics, state.critics, config.tau, 1)
            return state._replace(target_critics=target_critics, updates=jnp.minimum(state.updates, 0))

        state = state._replace(updates=state.updates + 1)
        if config.actor_period == 1:
            state = due(state)
        else:
            state = jax.lax.cond(state.updates % config.actor_period == 0, due, lambda same: same, state)
        if state.reward_moments is not None and not config.critic_bins:
            rescaled = functools.partial(self.critics.rescaled, factor=lesson.units.factor)
            state = state._replace(critics=rescaled(state.critics), target_critics=rescaled(state.target_critics))
        return Update(state, fitted.metrics | {"loss/actor": state.actor_loss}, fitted.feedback)

    def _with_extra_loss(
        self, lesson: Lesson, actor: Tree, critics: Tree, loss: tuple[Array, Metrics]
    ) -> tuple[Array, Metrics]:
        config, batch = lesson.config, lesson.batch
        if config.extra_loss is None:
            return loss

        def features_of(observations: Tree) -> Activations:
            inputs = self.views.each("values", lesson.scaling, observations)
            layers, own = actor["network"], self._critics.hidden(critics, inputs, batch.actions)[0]
            hidden = self.policy.body.hidden(layers, inputs := part_for("actor", inputs))
            values = config.head().values(dense(critics["outputs"][0], own))
            return Activations(inputs, hidden, dense(layers[-1], hidden), own, values)

        params = self.policy.body.nested({"actor": actor, "critic": critics})
        return config.extra_loss.added_to(loss, config.extra_loss_weight, params, features_of, batch)
