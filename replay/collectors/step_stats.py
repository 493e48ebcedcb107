"""What a compiled collector counts as it steps: episodes, and the first fault of an environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.spaces.base import Spaces
from ...envs.spaces.masks import allows_an_action
from ...utils.arrays import Array
from ...utils.pytrees import tree_where
from ...utils.trees import finite_rows
from ..device_buffer import Transitions


class Fault(NamedTuple):
    """The first thing wrong: `kind` indexes `FAULTS`, and `step` counts within environment `env`'s episode.

    A `kind` of `len(FAULTS) - 1 + code` is an observation that its space cannot hold: see `CompiledEnv.misfit`.
    """

    kind: Array
    env: Array
    step: Array


FAULTS = (None, "reward", "observation", "mask", "action")


class StepStats(NamedTuple):
    """The steps taken, and sums over the episodes that ended, of which the `longest` had that many steps."""

    steps: Array
    episodes: Array
    sums: dict[str, Array]
    fault: Fault
    longest: Array

    def plus(self, later: "StepStats") -> "StepStats":
        total = jax.tree.map(jnp.add, self, later)
        fault = tree_where(jnp.any(self.fault.kind > 0), self.fault, later.fault)  # later ones may be its effects
        return total._replace(fault=fault, longest=jnp.maximum(self.longest, later.longest))

    def total(self) -> "StepStats":
        """From those of each step, `[T, N]`."""
        floats = {name: value for name, value in self.sums.items() if name != "length"}
        steps, episodes, length = jnp.stack([self.steps, self.episodes, self.sums["length"]]).sum((1, 2), jnp.int32)
        sums = dict(zip(floats, jnp.stack([*floats.values()]).sum((1, 2)), strict=True)) | {"length": length}
        first = (self.fault.kind > 0).argmax()
        return StepStats(
            steps, episodes, sums, Fault(*(part.ravel()[first] for part in self.fault)), self.longest.max()
        )


def faults_of(spaces: Spaces, steps: Transitions, lengths: Array, misfits: tuple[Array, Array]) -> Fault:
    """Of each of `[T, N]` steps. `misfits` are the codes of the observations before and after them."""
    before, after = finite_rows(steps.observations, 2), finite_rows(steps.next_observations, 2)
    kinds = steps.mask * jnp.where(before & ~jnp.isfinite(steps.rewards), 1, jnp.where(before & after, 0, 2))
    kinds = jnp.where(steps.mask & before & ~finite_rows(steps.actions, 2), FAULTS.index("action"), kinds)
    if spaces.masked:
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps.observations)
        stuck = steps.mask & before & ~allows_an_action(spaces, flat).reshape(kinds.shape)
        kinds, before = jnp.where(stuck, FAULTS.index("mask"), kinds), before & ~stuck
    if misfits[0] is not None:
        codes = steps.mask * jnp.where(misfits[0] > 0, *misfits)
        kinds, before = jnp.where(codes > 0, len(FAULTS) - 1 + codes, kinds), before & (misfits[0] == 0)
    return Fault(*map(jnp.int32, (kinds, jnp.indices(kinds.shape)[1], lengths - ~before)))
