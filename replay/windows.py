"""Runs of consecutive steps within an episode, padded to one length, as sequence models take them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array, namespace
from ..utils.settings import whole_number
from ..utils.trees import Tree, tree_map

__all__ = ["Windows"]

_MOST = 2**24


class Windows(NamedTuple):
    """Arrays `[count, length, ...]` that are 0 on padding. Refer to fields by name.

    Attributes:
        observations, actions: trees of arrays, with the action that was taken at each observation.
        rewards: what each action earned.
        returns_to_go: the sum of the rewards from each step to its episode's end, beyond the window too.
        timesteps: each step's number in its episode, from 0.
        terminated: set on the step that reaches a terminal state.
        mask: float32, 1 on real steps.
    """

    observations: Tree
    actions: Tree
    rewards: Array
    returns_to_go: Array
    timesteps: Array
    terminated: Array
    mask: Array


class Starts(NamedTuple):
    """`[count]` each. A first step has that `timestep` and `return_to_go`, and `left` steps remain from it."""

    timestep: Array
    left: Array
    return_to_go: Array
    terminated: Array


def checked_sizes(count: int, length: int) -> tuple[int, int]:
    return whole_number("count", count, 1, _MOST), whole_number("length", length, 1, _MOST)


def windows_from(starts: Starts, read: Callable[[Array], tuple[Tree, Tree, Array]], length: int, back: bool) -> Windows:
    """`read(offsets [count, length])` gives the observations, actions and rewards that many steps after the starts."""
    xp = namespace(starts.left)
    timestep, left, to_go, terminated = (column[:, None] for column in starts)
    offsets = xp.arange(length, dtype=np.int32)[None] - xp.maximum(length - left, 0) * (not back)
    real = (offsets >= 0) & (offsets < left)

    def padded(leaf: Array) -> Array:
        return xp.where(real.reshape(real.shape + (1,) * (leaf.ndim - 2)), leaf, np.zeros((), leaf.dtype))

    observations, actions, rewards = tree_map(padded, read(xp.where(real, offsets, 0)))
    to_go = (to_go - (xp.cumsum(rewards, axis=1, dtype=to_go.dtype) - rewards)).astype(rewards.dtype)
    timesteps, terminal = padded((timestep + offsets).astype(np.int32)), padded(terminated & (offsets == left - 1))
    return Windows(observations, actions, rewards, padded(to_go), timesteps, terminal, real.astype(np.float32))
