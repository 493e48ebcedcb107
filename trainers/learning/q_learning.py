"""What off-policy algorithms share: replay settings, the TD loss, target updates, and statistics from batches."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...replay.storage.n_step import TransitionBatch
from ...replay.stores.hindsight import HindsightReplay, Strategy
from ...replay.stores.transitions import Replay, Sampling
from ...replay.transitions.frame_stacks import MOST_FRAMES
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.schedules import ramp
from ...utils.seeding import BLANK_KEY
from ...utils.settings import setting
from ...utils.trees import Tree
from .config import MAX_COUNT
from .minibatches import require_same_shape
from .normalizers import NormalizingConfig, ObservationNormalizer, add_rewards, in_units_of, reward_scale

STEPS_BETWEEN_STATISTICS = 64

_SETTLED_SAMPLES, _MOST_SAMPLES = 4096, 2**24


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(NormalizingConfig):
    rollout_steps: int = setting(4, "Steps for each environment between updates.", least=1, most=2**20)
    gradient_steps: int = setting(1, "Gradient steps after each `rollout_steps`.", least=1, most=2**20)
    buffer_size: int = setting(100_000, "Transitions in the replay buffer.", least=1, most=MAX_COUNT)
    warmup_steps: int = setting(1000, "Random steps before learning starts.", least=0, most=MAX_COUNT // 2)
    multi_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1024)
    tau: float = setting(1.0, "How far each update of a target network moves it.", traced=True, above=0, most=1)
    prioritized: bool = setting(False, "Draw transitions by the size of their last error.")
    priority_alpha: float = setting(0.6, "The priorities' exponent.", traced=True, least=0, most=1)
    priority_beta: float = setting(0.4, "The importance weights' exponent, at first.", traced=True, least=0, most=1)
    final_priority_beta: float = setting(1.0, "That exponent at `schedule_steps`.", traced=True, least=0, most=1)
    hindsight: bool = setting(False, "Relabel samples with goals that their episodes achieved.")
    hindsight_strategy: Strategy = setting("future", "Which of an episode's achieved goals a sample may take.")
    hindsight_share: float = setting(0.8, "The share of the samples that are relabelled.", above=0, most=1)
    dataset_share: float = setting(0.5, "Online, the share of each batch that is from `dataset`.", least=0, below=1)
    frame_stack: int | None = setting(
        None, "Frames in an observation, each stored once; None finds out.", least=1, most=MOST_FRAMES
    )
    log_every: int = setting(1000, "Steps between rows of metrics.", least=1)

    def check(self) -> None:
        super().check()
        if not self.hindsight:
            self.refuse_unused("without agent.hindsight", "hindsight_strategy", "hindsight_share")
        if self.gradient_steps * self.batch_size > _MOST_SAMPLES:
            raise InputError(
                f"agent.gradient_steps={self.gradient_steps} times agent.batch_size={self.batch_size} is above the "
                f"limit of {_MOST_SAMPLES}; lower one of them"
            )

    def sampling(self, fraction: Array) -> Sampling:
        if not self.prioritized:
            return Sampling(self.gamma)
        beta = ramp("linear", fraction, self.priority_beta, self.final_priority_beta)
        return Sampling(self.gamma, self.priority_alpha, beta)

    def replay(self) -> Replay:
        alike = "gradient_steps", "batch_size", "buffer_size", "warmup_steps", "multi_step", "frame_stack", "log_every"
        hindsight = functools.partial(HindsightReplay, strategy=self.hindsight_strategy, share=self.hindsight_share)
        return (hindsight if self.hindsight else Replay)(
            **{name: getattr(self, name) for name in alike},
            steps=self.rollout_steps,
            dataset_share=self.dataset_share,
            prioritized=self.prioritized,
            sampling=ReplayConfig.sampling,
            latest=("train/explore_rate", "train/learning_rate", "train/priority_beta"),
        )

    def scheduled(self, learning_rate: Array, fraction: Array) -> dict[str, Array]:
        """The metrics of what follows a schedule."""
        beta = {"train/priority_beta": self.sampling(fraction).beta} if self.prioritized else {}
        return {"train/learning_rate": learning_rate} | beta


class FlatLayout:
    """The parameters that `init(key)` gives, as one vector. `heads` picks the layers that give values.

    A host driver hands the state over every few steps, and pays for each array in it.
    """

    def __init__(self, init: Callable[[Array], Tree], heads: Callable[[Tree], Tree] = lambda params: ()) -> None:
        leaves = jax.tree.leaves(like := jax.eval_shape(init, BLANK_KEY))
        self._init, self._shapes = init, [leaf.shape for leaf in leaves]
        layout: Any = jax.tree.structure(like)
        ends = itertools.accumulate((leaf.size for leaf in leaves), initial=0)
        self._spans = [*itertools.starmap(slice, itertools.pairwise(ends))]
        self._layout, self._heads = layout, jax.tree.leaves(heads(layout.unflatten(self._spans)))

    def init(self, key: Array) -> Array:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(self._init(key))])

    def tree(self, params: Array) -> Tree:
        """Views of each array."""
        return self._layout.unflatten(
            params[x].reshape(shape) for x, shape in zip(self._spans, self._shapes, strict=True)
        )

    def rescaled(self, params: Array, factor: Array) -> Array:
        """With every value multiplied by `factor`. The heads must come last."""
        return params * jnp.where(jnp.arange(len(params)) >= self._heads[0].start, factor, 1)


def td_loss(errors: Array, weights: Array, huber_delta: Array) -> Array:
    """The weighted mean of the Huber loss of `errors [B]`, or without a `huber_delta`, of their squares."""
    losses = errors**2
    if huber_delta is not None:
        size = jnp.abs(errors)
        losses = jnp.where(size <= huber_delta, 0.5 * losses, huber_delta * (size - 0.5 * huber_delta))
    if weights is not None:
        require_same_shape(errors, weights)
        losses *= weights
    return losses.mean()


def updated_target(target: Array, params: Array, tau: Array, times: Array) -> Array:
    """`target`, moved a share `tau` of the way to `params` that many `times`."""
    kept = jnp.float32(1 - tau) ** jnp.float32(times)
    return kept * target + (1 - kept) * params


def with_statistics(
    normalizer: ObservationNormalizer, state: Any, batch: TransitionBatch, clock: Array, new_steps: Array
) -> Any:
    """`state`, whose `normalizer`, `scaling` and `reward_moments` have seen `batch` too.

    Once they have settled, a batch now and then is enough; `clock` counts the steps before the new ones.
    """
    before, moments = state.normalizer, [state.normalizer and state.normalizer.moments, state.reward_moments]
    if not any(moments):
        return state

    def with_batch() -> Tree:
        everything = jnp.ones(len(batch.rewards), bool)
        after = before and normalizer.unless_frozen(before, normalizer.add(before, batch.observations, everything))
        return after, after and normalizer.scaling(after), add_rewards(state.reward_moments, batch.rewards)

    young = functools.reduce(jnp.minimum, [own.count for own in moments if own]) < _SETTLED_SAMPLES
    due = young | (new_steps > -clock % STEPS_BETWEEN_STATISTICS)
    after, scaling, rewards = jax.lax.cond(due, with_batch, lambda: (before, state.scaling, state.reward_moments))
    after = after and normalizer.counted(after, new_steps)
    return state._replace(normalizer=after, scaling=scaling, reward_moments=rewards)


class RewardUnits(NamedTuple):
    """An update learns values in units of `scale`, and then multiplies them by `factor` for the next one's.

    So a new scale leaves them as they were in real units (van Hasselt et al., 2016, arXiv:1602.07714).
    """

    scale: Array
    factor: Array

    @classmethod
    def between(cls, before: Any, after: Any) -> "RewardUnits":
        """For the states that `with_statistics` took and gave."""
        old, new = reward_scale(before.reward_moments), reward_scale(after.reward_moments)
        scale = jnp.where(old > 0, old, new)
        return cls(scale, jnp.where(new > 0, in_units_of(new, scale), 1))
