"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347) as pure functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.spaces.base import Spaces
from ..replay.batch import PathBatch
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.hashing import mix
from ..utils.masked import STANDARDIZE_EPSILON
from ..utils.normalizers import Moments, init_moments, update_moments
from ..utils.settings import setting
from ..utils.trees import Tree
from .algorithm import Algorithm, Paths, Progress, Rollouts, Update
from .learning.actor_critic import ActorCritic, ActorCriticConfig, Steps, explained_variance
from .learning.config import MAX_COUNT
from .learning.minibatches import Samples, ceil_divide, map_samples, next_seeds, require_same_shape
from .learning.normalizers import Normalizer, in_units_of, return_scale
from .learning.optimizer import Metrics, descend
from .policies.features import Scaling

__all__ = ["PpoConfig"]

# The episode length that the default buffer allows for when the environment declares no time limit.
_ASSUMED_TIME_LIMIT = 10_000
_KL_TOLERANCE = 1.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class PpoConfig(ActorCriticConfig):
    """The settings of PPO, an on-policy actor-critic method.

    The defaults are those of the paper's MuJoCo experiments, with a constant learning rate.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs ppo` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.ppo import PpoConfig
        >>> config = Config(env="CartPole-v1", agent=PpoConfig(rollout_steps=256, optimizer="adamw"))
        >>> config.algorithm, config.agent.gamma
        ('ppo', 0.99)
    """

    algorithm: ClassVar[str] = "ppo"

    adam_epsilon: float = ActorCriticConfig.with_default("adam_epsilon", 1e-5)
    max_grad_norm: float | None = ActorCriticConfig.with_default("max_grad_norm", 0.5)
    batch_size: int = ActorCriticConfig.with_default("batch_size", 64)

    collect: Literal["rollouts", "paths"] = setting("rollouts", "Fixed-horizon rollouts, or whole episodes.")
    rollout_steps: int = setting(2048, "Steps for each environment between updates.", least=1, most=MAX_COUNT)
    buffer_size: int | None = setting(None, "Slots for `paths`; by default enough.", least=2, most=MAX_COUNT)
    epochs: int = setting(10, "Passes over each batch.", least=1, most=MAX_COUNT)
    gae_lambda: float = setting(0.95, "Lambda of the advantage estimate.", traced=True, least=0, most=1)
    clip: float = setting(0.2, "How far the probability ratio may move from 1.", traced=True, above=0)
    anneal_clip: bool = setting(False, "Make `clip` follow the learning rate's schedule.")
    dual_clip: float | None = setting(None, "Caps the ratio on negative advantages.", traced=True, above=1)
    value_clip: float | None = setting(None, "How far a value may move in one update.", traced=True, above=0)
    target_kl: float | None = setting(None, "Stop after a pass whose KL is over 1.5 times this.", traced=True, above=0)
    value_weight: float = setting(0.5, "Weight of the critic's mean squared error.", traced=True, least=0)
    action_bound_weight: float | None = setting(None, "Penalty on Box means outside the bounds.", traced=True, least=0)
    normalize_advantages: bool = setting(True, "Standardise the advantages of each minibatch.")
    recompute_advantages: bool = setting(False, "Estimate advantages anew before every pass.")
    share_network: bool = setting(False, "The actor and the critic share their hidden layers.")

    def check(self) -> None:
        super().check()
        if self.normalize_advantages and self.batch_size == 1:
            raise InputError(
                "agent.batch_size=1 makes every standardised advantage 0; raise it, or set "
                "agent.normalize_advantages=false"
            )

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes a `PathBatch` `[B, T]` that the state's own policy collected.

        Raises:
            InputError: the spaces do not suit the algorithm or these settings.
        """
        model = ActorCritic(self, spaces, shared=self.share_network)
        return Algorithm(
            init=functools.partial(init, model),
            update=functools.partial(update, model),
            policy=model.policy,
            policy_params=lambda state: model.policy_params(state.params, state.normalizer),
            store=self._store,
            with_policy=model.with_policy,
            standardizes=model.normalizer.active,
        )

    def _store(self, num_envs: int, time_limit: int | None) -> Rollouts | Paths:
        if self.collect == "rollouts" and not self.memory_size:  # a memory is rebuilt from each path's start
            return Rollouts(self.rollout_steps)
        steps = self.rollout_steps * num_envs
        # At worst every step so far was an episode of two slots, and then each environment ends a full-length one.
        enough = 2 * steps + num_envs * ((time_limit or _ASSUMED_TIME_LIMIT) + 1)
        return Paths(steps, self.buffer_size or enough, False, self.layout)


class PpoState(NamedTuple):
    params: Tree
    optimizer: Tree
    normalizer: Normalizer
    return_moments: Moments
    key: Array


class Minibatch(NamedTuple):
    """`[B, ...]` each. Log-probabilities and values are from before the update; values are in the critic's units."""

    observations: Tree
    actions: Array
    log_probs: Array
    values: Array
    targets: Array
    advantages: Array


def init(model: ActorCritic, config: PpoConfig, key: Array) -> PpoState:
    key, actor_key, critic_key = jax.random.split(key, 3)
    params = model.init_params(actor_key, critic_key, config.action_std)
    optimizer = config.make_optimizer(model.policy, config.learning_rate, config.momentum, None).init(params)
    # A scale of 0 keeps the untrained critic, whose outputs have no units, out of the first returns.
    return_moments = init_moments(jnp.zeros(()), 0.0 if config.normalize_returns else 1.0)
    return PpoState(params, optimizer, model.normalizer.init(), return_moments, key)


def policy_loss(log_ratios: Array, advantages: Array, clip: Array, dual_clip: Array = None) -> tuple[Array, Metrics]:
    """The clipped surrogate of `[B]` samples. `dual_clip` (Ye et al., 2020) bounds it where advantages are negative."""
    require_same_shape(log_ratios, advantages)
    ratios = jnp.exp(log_ratios)
    surrogate = jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - clip, 1 + clip) * advantages)
    if dual_clip is not None:
        surrogate = jnp.where(advantages < 0, jnp.maximum(surrogate, dual_clip * advantages), surrogate)
    loss = -surrogate.mean()
    return loss, {
        "loss/actor": loss,
        "train/kl": 0.5 * (log_ratios**2).mean(),
        "train/clip_fraction": (jnp.abs(ratios - 1) > clip).mean(),
    }


def value_loss(values: Array, targets: Array, old_values: Array, value_clip: Array = None) -> Array:
    """The mean squared error of `values [B]`; with `value_clip`, the larger of it and a clipped value's."""
    require_same_shape(values, targets)
    errors = (values - targets) ** 2
    if value_clip is not None:
        clipped = old_values + jnp.clip(values - old_values, -value_clip, value_clip)
        errors = jnp.maximum(errors, (clipped - targets) ** 2)
    return errors.mean()


def total_loss(config: PpoConfig, actor: Array, critic: Array, entropy: Array) -> Array:
    return actor + config.value_weight * critic - config.entropy_bonus * entropy


def loss(
    model: ActorCritic, config: PpoConfig, scaling: Scaling | None, clip: Array, params: Tree, data: Minibatch
) -> tuple[Array, Metrics]:
    outputs, values = model.outputs_and_values(params, model.inputs(scaling, data.observations, model.window))
    log_std, advantages = model.log_std(params["actor"]), data.advantages
    if config.normalize_advantages:
        advantages = (advantages - advantages.mean()) / (advantages.std() + STANDARDIZE_EPSILON)
    log_ratios = model.distribution.log_prob(outputs, log_std, data.actions) - data.log_probs
    actor, metrics = policy_loss(log_ratios, advantages, clip, config.dual_clip)
    critic = value_loss(values, data.targets, data.values, config.value_clip)
    entropy = model.distribution.entropy(outputs, log_std)
    total = total_loss(config, actor, critic, entropy)
    if config.action_bound_weight is not None:
        total += config.action_bound_weight * model.distribution.bound_loss(outputs)
    metrics |= {"loss/critic": critic, "train/entropy": entropy}
    return model.with_extra_loss(config, scaling, params, data, (total, metrics))


class _Passes(NamedTuple):
    done: Array
    params: Tree
    optimizer: Tree
    last_kl: Array
    totals: Metrics


def run_passes(
    model: ActorCritic,
    config: PpoConfig,
    state: PpoState,
    scaling: Scaling | None,
    samples: Samples,
    data_for: Callable[[Array, Tree], Minibatch],
    progress: Progress | None = None,
) -> tuple[PpoState, Metrics]:
    """Up to `epochs` shuffled passes. `data_for(passes so far, params)` gives the steps `[n, ...]` for each."""
    key, (seed,) = next_seeds(state.key, 1)
    optimizer = config.make_optimizer(model.policy, config.learning_rate, config.momentum, progress)
    clip = config.clip * (config.decayed(progress) if config.anneal_clip else 1)
    steps_per_pass = ceil_divide(samples.count, config.batch_size)

    @functools.partial(jax.jit, inline=True)  # so that finding the metrics' names does not trace it a second time
    def one_pass(done: Array, params: Tree, optimizer_state: Tree) -> tuple[Tree, Tree, Metrics]:
        return descend(
            functools.partial(loss, model, config, scaling, clip),
            params,
            optimizer,
            optimizer_state,
            data=data_for(done, params),
            samples=samples,
            steps=steps_per_pass,
            batch_size=config.batch_size,
            seed=mix(seed, done),
            window=model.window,
        )

    def run_pass(passes: _Passes) -> _Passes:
        params, optimizer_state, metrics = one_pass(passes.done, passes.params, passes.optimizer)
        totals = jax.tree.map(jnp.add, passes.totals, metrics)
        return _Passes(passes.done + 1, params, optimizer_state, metrics["train/kl"], totals)

    def should_go_on(passes: _Passes) -> Array:
        close = True if config.target_kl is None else passes.last_kl <= _KL_TOLERANCE * config.target_kl
        return (passes.done < config.epochs) & close

    start, zero = (jnp.int32(0), state.params, state.optimizer), jnp.zeros((), jnp.float32)
    totals = dict.fromkeys(one_pass.eval_shape(*start)[2], zero)
    passes = jax.lax.while_loop(should_go_on, run_pass, _Passes(*start, zero, totals))
    metrics = {name: total / passes.done for name, total in passes.totals.items()} | {
        "train/gradient_steps": passes.done * steps_per_pass,
        "train/learning_rate": optimizer.learning_rate,
    }
    return state._replace(params=passes.params, optimizer=passes.optimizer, key=key), metrics


def log_probs_and_values(
    model: ActorCritic, params: Tree, scaling: Scaling | None, steps: Steps
) -> tuple[Array, Array]:
    """`[B * T]` each: of the actions that were taken, and in the critic's units. Shared layers run once."""

    def both(step: tuple[Tree, Array]) -> tuple[Array, Array]:
        outputs, values = model.outputs_and_values(params, model.inputs(scaling, step[0]))
        return model.distribution.log_prob(outputs, params["actor"]["log_std"], step[1]), values

    return map_samples(both, (steps.flat.observations, steps.flat.actions), steps.samples, model.chunk)


def update(model: ActorCritic, config: PpoConfig, state: PpoState, batch: PathBatch, progress: Progress) -> Update:
    """Learns from a batch that the state's own policy collected."""
    steps = Steps.of(batch)
    scaling, normalizer = model.observe(state.normalizer, steps, progress.new_steps)
    steps = model.recalled(state.params, scaling, steps, "actor", "critic")
    flat = steps.flat

    def estimate(params: Tree, steps: Steps, value_scale: Array, known: Array = None) -> tuple[Array, Array]:
        return model.value_targets(params, scaling, steps, value_scale, config.gamma, config.gae_lambda, known)

    log_probs, known = log_probs_and_values(model, state.params, scaling, steps)
    first_returns, first_values = estimate(state.params, steps, return_scale(state.return_moments), known)
    return_moments = state.return_moments
    if config.normalize_returns:
        return_moments = update_moments(return_moments, first_returns, flat.mask)
    scale = return_scale(return_moments)

    def data_for(passes_done: Array, params: Tree) -> Minibatch:
        returns, values = first_returns, first_values
        if config.recompute_advantages:
            returns, values = jax.lax.cond(
                passes_done > 0,
                lambda: estimate(params, model.recalled(params, scaling, steps, "critic"), scale),
                lambda: (first_returns, first_values),
            )
        old_values, targets, advantages = (in_units_of(scale, x) for x in (first_values, returns, returns - values))
        return Minibatch(flat.observations, flat.actions, log_probs, old_values, targets, advantages)

    state, metrics = run_passes(model, config, state, scaling, steps.samples, data_for, progress)
    metrics["train/explained_variance"] = explained_variance(first_returns, first_values, flat.mask)
    return Update(state._replace(normalizer=normalizer, return_moments=return_moments), metrics)
