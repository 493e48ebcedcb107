"""Action masks, which always travel inside the observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..utils.arrays import Array, namespace
from ..utils.errors import RunError
from ..utils.trees import Tree
from .array_spaces import leaves_in_order
from .spaces import MASK_KEY, UNMASKED_KEY, Spaces


def with_mask(spaces: Spaces, observation: Any, mask: Any) -> Tree:
    """An observation of masked `spaces`, or a batch of them, from one as the environment gives it and its mask."""
    if spaces.observation.keys() == {MASK_KEY, UNMASKED_KEY} and not (
        isinstance(observation, Mapping) and MASK_KEY in observation
    ):
        return {MASK_KEY: np.asarray(mask) != 0, UNMASKED_KEY: observation}
    return {**observation, MASK_KEY: mask}


def without_mask(observations: Tree) -> Tree:
    """Of a masked space, or of its values. A mask that is all there is to see stays."""
    rest = {key: part for key, part in observations.items() if key != MASK_KEY} or observations
    return rest[UNMASKED_KEY] if rest.keys() == {UNMASKED_KEY} else rest


def flat_mask(spaces: Spaces, observations: Tree) -> Array:
    """`[N, options]`, True where one is allowed."""
    leaves = leaves_in_order(spaces.observation[MASK_KEY], observations[MASK_KEY])
    parts = [leaf.reshape(len(leaf), -1) != 0 for leaf in leaves]
    return parts[0] if len(parts) == 1 else namespace(*parts).concatenate(parts, axis=1)


def allows_an_action(spaces: Spaces, observations: Tree) -> Array:
    """`[N]`: whether each choice has an option that is allowed."""
    mask = flat_mask(spaces, observations)
    return namespace(mask).stack([mask[:, span].any(axis=1) for span in spaces.coding.option_spans]).all(axis=0)


def no_action_allowed(where: str) -> RunError:
    return RunError(f"the action mask allows no action {where}; allow one, or end the episode a step earlier")
