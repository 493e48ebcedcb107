"""A dataset beside a transition ring: a share of each batch, or offline the whole of it. On NumPy and under `jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array, namespace
from ...utils.hashing import mix
from ...utils.trees import Tree, tree_map
from ..batch import PathSpans
from ..storage.n_step import TransitionBatch, fold_windows


class MarkedBatch(NamedTuple):
    """A `TransitionBatch` that also says which of its rows are `logged [B]`, as 1 or 0.

    Where `next_logged [B]` is 1, the log has the `next_actions [B, ...]` that were taken at the next observations.
    """

    observations: Tree
    actions: Array
    rewards: Array
    discounts: Array
    next_observations: Tree
    weights: Array
    logged: Array
    next_actions: Array
    next_logged: Array

    @classmethod
    def of(cls, batch: TransitionBatch, logged: bool) -> "MarkedBatch":
        """With no next actions."""
        zeros = namespace(batch.rewards).zeros_like(batch.rewards)
        return cls(*batch, zeros + np.float32(logged), batch.actions, zeros)


class LoggedSteps(NamedTuple):
    """A dataset's columns, with actions in the policy's units.

    `episodes [steps]` numbers each step's episode. For each episode, `stops` has the step after its last.
    """

    observations: Tree
    actions: Array
    rewards: Array
    episodes: Array
    stops: Array
    terminated: Array

    @classmethod
    def of(cls, spans: PathSpans) -> "LoggedSteps":
        """Of paths that lie end to end."""
        episodes = np.repeat(np.arange(len(spans.steps), dtype=np.int32), spans.steps)
        return cls(*spans[:3], episodes, np.cumsum(spans.steps, dtype=np.int32), spans.terminated)

    def draw(self, seed: Array, count: int) -> Array:
        """Uniform rows `[count]`, from a uint32."""
        return jax.lax.rem(mix(seed, jnp.arange(count)), jnp.uint32(len(self.rewards))).astype(jnp.int32)

    def windows(self, rows: Array, steps: int, gamma: Array) -> MarkedBatch:
        """The windows of up to `steps` steps from `rows [B]`."""
        xp = namespace(rows)

        def take(tree: Tree, places: Array) -> Tree:
            return tree_map(lambda leaf: leaf.take(places, axis=0, mode="clip"), tree)

        episodes = take(self.episodes, rows)
        room, inside = take(self.stops, episodes) - rows, rows[:, None] + np.arange(steps, dtype=np.int32)[None]
        rewards, lengths = fold_windows(take(self.rewards, inside), np.zeros(inside.shape, bool), room, gamma)
        goes_on, discounts = lengths < room, xp.float32(gamma) ** lengths.astype(np.float32)
        return MarkedBatch(
            observations=take(self.observations, rows + episodes),
            actions=take(self.actions, rows),
            rewards=rewards,
            discounts=discounts * (goes_on | ~take(self.terminated, episodes)),
            next_observations=take(self.observations, rows + episodes + lengths),
            weights=None,
            logged=xp.ones_like(rewards),
            next_actions=take(self.actions, rows + lengths - ~goes_on),
            next_logged=goes_on.astype(np.float32),
        )


class Mixture(NamedTuple):
    """A batch has `own` rows of the ring and then `logged` ones. All rewards are multiplied by `reward_factor`."""

    own: int
    logged: int
    marked: bool
    reward_factor: float

    def joined(self, own: TransitionBatch, logged: MarkedBatch) -> Any:
        """Batches end to end, from as many of each part. A logged row weighs as much as the others do on average."""
        xp, count = namespace(own.rewards, logged.rewards), len(own.rewards) // self.own
        if own.weights is not None:
            logged = logged._replace(weights=logged.logged * own.weights.mean())

        def join(first: Array, second: Array) -> Array:
            row = first.shape[1:]
            parts = first.reshape(count, self.own, *row), second.reshape(count, self.logged, *row).astype(first.dtype)
            return xp.concatenate(parts, axis=1).reshape(count * (self.own + self.logged), *row)

        return self.finished(tree_map(join, MarkedBatch.of(own, logged=False), logged))

    def finished(self, batch: MarkedBatch) -> Any:
        """As `update` takes it."""
        batch = batch._replace(rewards=batch.rewards * np.float32(self.reward_factor))
        return batch if self.marked else TransitionBatch(*batch[: len(TransitionBatch._fields)])
