"""Gradient steps on replayed batches, and the sums of their metrics. Both drivers and the `DQN` object use them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.spaces import Spaces
from ..replay.windows import TransitionBatch
from ..utils.arrays import Array, namespace
from ..utils.seeding import BLANK_KEY
from ..utils.trees import Tree
from .algorithm import AgentConfig, Algorithm, Progress, Replay, as_arrays


def blank_batch(spaces: Spaces, size: int, weighted: bool) -> TransitionBatch:
    observations, numbers = spaces.blank_observations(size), np.zeros(size, np.float32)
    weights = numbers if weighted else None
    return TransitionBatch(observations, spaces.action.blank_actions(size), numbers, numbers, observations, weights)


def as_batch(windows: Mapping[str, Tree]) -> TransitionBatch:
    """From what a host sampler's `sample_windows` gives."""
    discounts = windows["discount"] * ~windows["done"]
    fields = windows["obs"], windows["act"], windows["rew"], discounts, windows["next_obs"], windows.get("w")
    return TransitionBatch(*fields)


class ReplaySteps:
    """An algorithm's `update`, with its metrics kept in one vector `sums`: totals, or for some the latest value."""

    def __init__(self, config: AgentConfig, algorithm: Algorithm, replay: Replay) -> None:
        # Jitted so that finding the metrics' names does not trace it a second time.
        self._update = jax.jit(algorithm.update, inline=True)
        self._layout: Any = jax.tree.structure(config)
        config = as_arrays(config)
        state = jax.eval_shape(algorithm.init, config, BLANK_KEY)
        batch = blank_batch(algorithm.policy.spaces, replay.batch_size, replay.prioritized)
        self.names = list(self._update.eval_shape(config, state, batch, Progress(np.int32(0), np.float32(0))).metrics)
        self._latest = np.isin(self.names, replay.latest)
        self.no_sums = np.zeros(len(self.names), np.float32)

    def one(
        self, config: AgentConfig, state: Any, sums: Array, batch: TransitionBatch, progress: Progress
    ) -> tuple[Any, Array, Tree]:
        """The state, the sums and the feedback after one gradient step."""
        state, metrics, feedback = self._update(config, state, batch, progress)
        values = jnp.stack([jnp.float32(metrics[name]).reshape(()) for name in self.names])
        return state, jnp.where(self._latest, values, sums + values), feedback

    def several(
        self, count: int, settings: list[Array], state: Any, sums: Array, batches: TransitionBatch, progress: Array
    ) -> tuple[Any, Array, Tree]:
        """The same for `count` batches laid end to end, with the feedback of the last, for calls from Python.

        `settings` are the config's leaves, since flattening a config takes as long as a small update. `progress`
        is the result of `pack_progress`.
        """
        config = self._layout.unflatten(settings)
        new_steps, fraction = progress[0], jax.lax.bitcast_convert_type(progress[1], jnp.float32)
        if count == 1:
            return self.one(config, state, sums, batches, Progress(new_steps, fraction))

        def step(carry: Tree, given: Tree) -> Tree:
            (state, sums), (batch, new_steps) = carry, given
            state, sums, feedback = self.one(config, state, sums, batch, Progress(new_steps, fraction))
            return (state, sums), feedback

        split = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), batches)
        (state, sums), feedback = jax.lax.scan(step, (state, sums), (split, counted_last(new_steps, count)))
        return state, sums, jax.tree.map(lambda leaf: leaf[-1], feedback)

    def row(self, sums: Array, count: Array) -> dict[str, Array]:
        """The metrics of `count` gradient steps."""
        values = sums / namespace(sums).where(self._latest | (count == 0), 1, count).astype(np.float32)
        return dict(zip(self.names, values, strict=True)) | {"train/gradient_steps": count}


def pack_progress(new_steps: int, fraction: float) -> np.ndarray:
    """As one array, which is one transfer."""
    packed = np.array((0, fraction), np.float32).view(np.int32)
    packed[0] = new_steps
    return packed


def counted_last(new_steps: Array, gradient_steps: int) -> Array:
    """`[gradient_steps]`: a round's new steps count once, with its last gradient step."""
    return (jnp.arange(gradient_steps) == gradient_steps - 1) * new_steps
