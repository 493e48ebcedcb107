"""Advantage-weighted regression (Peng et al., 2019, arXiv:1910.00177) as pure functions."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.spaces.base import Spaces
from ..replay.batch import PathBatch
from ..utils.arrays import Array
from ..utils.awr_utils import advantage_weights
from ..utils.errors import InputError
from ..utils.masked import masked_mean, masked_standardize
from ..utils.normalizers import Moments
from ..utils.settings import setting
from ..utils.trees import Tree
from .algorithm import Algorithm, Paths, Progress, Update
from .learning.actor_critic import ActorCritic, ActorCriticConfig, Steps, explained_variance
from .learning.anchoring import Anchor, SeenActions
from .learning.config import MAX_COUNT
from .learning.minibatches import ceil_divide, map_samples, next_seeds, require_same_shape
from .learning.normalizers import Normalizer, add_rewards, in_units_of, init_reward_moments, reward_scale
from .learning.optimizer import Metrics, Optimizer, OptimizerName, UserOptimizer, descend
from .learning.regression import regression_loss
from .policies.distributions import Gaussian
from .policies.features import Scaling
from .policies.networks import Activation

__all__ = ["AwrConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AwrConfig(ActorCriticConfig):
    """The settings of AWR, an off-policy actor-critic method that learns from a replay buffer of whole episodes.

    The defaults are those that the authors' presets share, but for normalisers that suit any units.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs awr` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.awr import AwrConfig
        >>> config = Config(env="CartPole-v1", agent=AwrConfig(temperature=0.5, critic_hidden_sizes=(256, 256)))
        >>> config.algorithm, config.agent.gamma
        ('awr', 0.99)
    """

    algorithm: ClassVar[str] = "awr"

    learning_rate: float = ActorCriticConfig.with_default("learning_rate", 5e-5)
    optimizer: OptimizerName | UserOptimizer = ActorCriticConfig.with_default("optimizer", "sgd")
    hidden_sizes: tuple[int, ...] = ActorCriticConfig.with_default("hidden_sizes", (128, 64))
    activation: Activation = ActorCriticConfig.with_default("activation", "relu")
    action_std: float = ActorCriticConfig.with_default("action_std", 0.2)
    learn_std: bool = ActorCriticConfig.with_default("learn_std", False)
    normalizer_samples: int | None = ActorCriticConfig.with_default("normalizer_samples", 300_000)

    td_lambda: float = setting(0.95, "Lambda of the TD(lambda) returns.", traced=True, least=0, most=1)
    temperature: float = setting(1.0, "Divides the standardised advantages.", traced=True, above=0)
    weight_clip: float = setting(20.0, "The largest weight a sample can have.", traced=True, above=0)
    anchored: bool = setting(False, "With Box actions and no dataset, regress from the policy's own actions.")
    buffer_size: int = setting(50_000, "Slots in the path buffer, one for each state.", least=2, most=MAX_COUNT)
    collect_steps: int = setting(2048, "Steps of whole episodes between updates.", least=1, most=MAX_COUNT)
    actor_steps: int = setting(1000, "The actor's gradient steps for each `collect_steps`.", least=0)
    critic_steps: int = setting(200, "The critic's gradient steps for each `collect_steps`.", least=0)
    critic_learning_rate: float = setting(0.01, "The critic's step size.", traced=True, least=0)
    critic_momentum: float | None = setting(None, "The critic's own `momentum`.", traced=True, least=0, below=1)
    critic_batch_size: int | None = setting(None, "The critic's own `batch_size`.", least=1, most=2**24)
    scale_values: bool = setting(True, "The critic predicts V * (1 - gamma); its rate depends on this.")
    unified_loss: bool = setting(False, "One optimiser, with the critic's settings, on the sum of both losses.")
    actor_loss_weight: float = setting(1.0, "Weight of the regression loss.", traced=True, least=0)
    action_bound_weight: float = setting(10.0, "Penalty on Box means outside the bounds.", traced=True, least=0)
    action_l2_weight: float = setting(0.0, "Penalty on the squared means or logits.", traced=True, least=0)
    behavior_cloning: bool = setting(False, "In offline updates, every sample has weight 1.")

    @property
    def needs_dataset(self) -> str | None:
        return "agent.behavior_cloning" if self.behavior_cloning else None

    def check(self) -> None:
        super().check()
        if self.optimizer not in ("adam", "adamw", "sgd") and self.critic_momentum != self.momentum:
            self.refuse_unused(f"with agent.optimizer={self.optimizer}", "critic_momentum")
        steps = max(self.actor_steps, self.critic_steps)
        if steps * self.collect_steps > MAX_COUNT:
            raise InputError(
                f"{steps} gradient steps times agent.collect_steps={self.collect_steps} is above the limit of "
                f"{MAX_COUNT}; lower one of them"
            )

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes the whole buffer as a `PathBatch` `[B, T]`.

        Raises:
            InputError: the spaces do not suit the algorithm or these settings.
        """
        model = ActorCritic(self, spaces)
        return Algorithm(
            init=functools.partial(init, model),
            update=functools.partial(update, model),
            policy=model.policy,
            policy_params=lambda state: model.policy_params(state.params, state.normalizer),
            store=lambda num_envs, time_limit: Paths(self.collect_steps, self.buffer_size, True, self.layout),
            with_policy=model.with_policy,
            standardizes=model.normalizer.active,
        )


class AwrState(NamedTuple):
    """`optimizers` holds the states of "actor" and "critic", or of "both" with the unified loss."""

    params: Tree
    optimizers: dict[str, Tree]
    normalizer: Normalizer
    reward_moments: Moments | None
    key: Array
    seen: SeenActions | None = None  # with `anchored`


_TRAINED_BY = {"actor": ("actor",), "critic": ("critic",), "both": ("actor", "critic")}


def _optimizer(model: ActorCritic, config: AwrConfig, name: str, progress: Progress | None = None) -> Optimizer:
    if name == "actor":
        return config.make_optimizer(model.policy, config.learning_rate, config.momentum, progress)
    momentum = config.momentum if config.critic_momentum is None else config.critic_momentum
    return config.make_optimizer(model.policy, config.critic_learning_rate, momentum, progress)


def init(model: ActorCritic, config: AwrConfig, key: Array) -> AwrState:
    key, actor_key, critic_key = jax.random.split(key, 3)
    params = model.init_params(actor_key, critic_key, config.action_std)
    optimizers = {
        name: _optimizer(model, config, name).init({network: params[network] for network in _TRAINED_BY[name]})
        for name in (["both"] if config.unified_loss else ["actor", "critic"])
    }
    seen = SeenActions.none(config.buffer_size) if config.anchored else None
    return AwrState(params, optimizers, model.normalizer.init(), init_reward_moments(config), key, seen)


def critic_loss(values: Array, targets: Array) -> tuple[Array, Metrics]:
    """Half the mean squared error of `values [B]`."""
    require_same_shape(values, targets)
    loss = 0.5 * ((targets - values) ** 2).mean()
    return loss, {"loss/critic": loss}


def actor_loss(
    model: ActorCritic,
    config: AwrConfig,
    actor: Tree,
    inputs: Array,
    actions: Array,
    weights: Array,
    anchor: Anchor | None = None,
) -> tuple[Array, Metrics]:
    return regression_loss(
        model.distribution,
        model.outputs(actor, inputs),
        model.log_std(actor),
        actions,
        weights,
        bound_weight=config.action_bound_weight,
        scale=config.actor_loss_weight,
        entropy_bonus=config.entropy_bonus,
        l2_weight=config.action_l2_weight,
        anchor=anchor,
    )


def sample_weights(config: AwrConfig, advantages: Array, mask: Array, offline: Array = False) -> tuple[Array, Metrics]:
    """Weights `[n]` from advantages standardised over all the samples, not over a minibatch."""
    weights = advantage_weights(masked_standardize(advantages, mask), config.temperature, config.weight_clip)
    if config.behavior_cloning:
        weights = jnp.where(offline, 1, weights)
    squares = masked_mean(weights**2, mask)
    return weights, {
        "train/effective_sample_size": (mask != 0).sum() * in_units_of(squares, masked_mean(weights, mask) ** 2),
        "train/clipped_weights": masked_mean(weights >= config.weight_clip, mask),
    }


def anchored_weights(config: AwrConfig, advantages: Array, mask: Array, ratios: Array) -> tuple[Array, Metrics]:
    """The exponential's tangent at 0. It goes below 0, so a rare fall counts against its action in full.

    The importance `ratios [n]` let go of a bad action once the policy has left it, which would else repel for ever.
    """
    shares = masked_standardize(advantages, mask) / config.temperature
    return 1 + ratios * jnp.clip(shares, -config.weight_clip, config.weight_clip), {
        "train/clipped_weights": masked_mean(jnp.abs(shares) >= config.weight_clip, mask),
        "train/importance_ratio": masked_mean(ratios, mask),
    }


def scaled_steps(steps: int, new_steps: Array, collect_steps: int) -> Array:
    """`ceil(steps * new_steps / collect_steps)`, without overflowing int32."""
    whole, rest = jnp.divmod(new_steps, collect_steps)
    return steps * whole + ceil_divide(steps * rest, collect_steps)


class Minibatch(NamedTuple):
    """`[B, ...]` each. `targets` are returns in the critic's units, and `weights` those of the actor's regression.

    If that is anchored, `means` are the actor's from before the update.
    """

    observations: Tree
    actions: Array
    targets: Array
    weights: Array
    means: Array = None


def loss(
    model: ActorCritic, config: AwrConfig, scaling: Scaling | None, params: Tree, trained: Tree, data: Minibatch
) -> tuple[Array, Metrics]:
    """The summed losses of the networks in `trained`, which take the place of those in `params`."""
    anchor = None if data.means is None else Anchor(data.means, params["actor"]["log_std"])
    params, inputs = params | trained, model.inputs(scaling, data.observations, model.window)
    total, metrics = critic_loss(model.values(params, inputs), data.targets) if "critic" in trained else (0, {})
    if "actor" in trained:
        actor, actor_metrics = actor_loss(model, config, params["actor"], inputs, data.actions, data.weights, anchor)
        total, metrics = total + actor, metrics | actor_metrics
    return model.with_extra_loss(config, scaling, params, data, (total, metrics))


def update(model: ActorCritic, config: AwrConfig, state: AwrState, batch: PathBatch, progress: Progress) -> Update:
    """One epoch on the whole buffer: fit the critic, weigh the samples with it, then fit the actor."""
    steps = Steps.of(batch)
    reward_moments = add_rewards(state.reward_moments, steps.flat.rewards, steps.newest(progress.new_steps))
    steps = steps._replace(batch=batch._replace(rewards=in_units_of(reward_scale(reward_moments), batch.rewards)))
    params, optimizers = state.params, dict(state.optimizers)
    key, (critic_seed, actor_seed) = next_seeds(state.key, 2)
    scaling, normalizer = model.observe(state.normalizer, steps, progress.new_steps)
    value_scale = 1 / jnp.where(config.gamma < 1, 1 - config.gamma, 1) if config.scale_values else 1.0
    offline, collected = False, progress.new_steps
    if progress.collected is not None:  # an offline update takes as many gradient steps as an ordinary one
        offline = progress.collected == 0
        collected = jnp.where(offline, config.collect_steps, progress.collected)
    # Logged actions are another policy's, and only plain regression draws the actor to them.
    can_anchor = isinstance(model.distribution, Gaussian) and progress.collected is None
    seen = state.seen

    def means_of(observations: Tree) -> Array:
        return model.outputs(params["actor"], model.inputs(scaling, observations))

    metrics: Metrics = {"train/gradient_steps": 0}
    for name in ["both"] if config.unified_loss else ["critic", "actor"]:
        is_actor, runs_actor = name == "actor", name != "critic" or config.extra_loss is not None
        recalled = model.recalled(params, scaling, steps, "critic", *["actor"] * runs_actor)
        flat = recalled.flat
        returns, values = model.value_targets(params, scaling, recalled, value_scale, config.gamma, config.td_lambda)
        if not is_actor:
            metrics["train/explained_variance"] = explained_variance(returns, values, flat.mask)
        weights, means, of_weights = None, None, Metrics()
        if runs_actor and can_anchor and seen is not None:
            means = map_samples(means_of, flat.observations, steps.samples, model.chunk)
            log_probs = model.distribution.log_prob(means, params["actor"]["log_std"], flat.actions)
            ratios, seen = seen.ratios(flat.actions, log_probs, steps.samples)
            weights, of_weights = anchored_weights(config, returns - values, flat.mask, ratios)
        elif runs_actor:
            weights, of_weights = sample_weights(config, returns - values, flat.mask, offline)
        count = scaled_steps(config.actor_steps if is_actor else config.critic_steps, collected, config.collect_steps)
        trained, optimizers[name], losses = descend(
            functools.partial(loss, model, config, scaling, params),
            {network: params[network] for network in _TRAINED_BY[name]},
            _optimizer(model, config, name, progress),
            optimizers[name],
            data=Minibatch(flat.observations, flat.actions, returns / value_scale, weights, means),
            samples=steps.samples,
            steps=count,
            batch_size=config.batch_size if is_actor else config.critic_batch_size or config.batch_size,
            seed=actor_seed if is_actor else critic_seed,
            window=model.window,
        )
        params = params | trained
        metrics |= of_weights | losses | {"train/gradient_steps": metrics["train/gradient_steps"] + count}
    return Update(AwrState(params, optimizers, normalizer, reward_moments, key, seen), metrics)
