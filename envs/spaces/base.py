"""An environment's observation and action spaces, whichever library described them."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...utils.errors import InputError
from ...utils.trees import Tree, tree_map
from .actions import ActionCoding
from .arrays import ArraySpace, blank_values, count_rows, map_space, space_leaves
from .observations import check_strictly, named_leaves_of

MASK_KEY, UNMASKED_KEY = "action_mask", "observation"
"""A mask is always part of the observation. One that came in `info` makes it a dict of these two keys."""

_MOST_OPTIONS = 2**24  # of one choice, which may have to be stored as a float32


class Spaces(NamedTuple):
    """Each is an `ArraySpace`, or dicts and tuples of them.

    An action's keys keep their declared order, which is that of a policy's outputs and of a flat mask.
    """

    observation: Any
    action: Any

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Spaces) and tuple(self) == tuple(other)):
            return False
        return named_leaves_of(self.action) == named_leaves_of(other.action)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def coding(self) -> ActionCoding:
        """Keep the result if it is needed on every step."""
        return ActionCoding(self.action)

    @property
    def masked(self) -> bool:
        """Whether observations say which options are allowed. Flattened, the mask has an entry for each option."""
        if not (isinstance(self.observation, dict) and MASK_KEY in self.observation):
            return False
        return 0 < sum(self.coding.counts) == sum(leaf.low.size for leaf in space_leaves(self.observation[MASK_KEY]))

    def blank_observations(self, *leading: int) -> Tree:
        """Zeroed observations `[*leading, ...]`."""
        return blank_values(self.observation, *leading)

    def to_tree(self) -> Tree:
        """The spaces as arrays and plain values, for saving. Only a leaf is a list."""
        return map_space(lambda leaf: [leaf.discrete, leaf.low, leaf.high], tuple(self))

    @classmethod
    def from_tree(cls, tree: Tree) -> "Spaces":
        return cls(*tree_map(lambda fields: ArraySpace(*fields), tree))

    def alike(self, other: "Spaces") -> bool:
        """Whether the two have the same nesting, shapes and choices."""

        def outline(leaf: ArraySpace) -> str:
            choices = (leaf.low.tolist(), leaf.high.tolist()) if leaf.discrete else ()
            return repr((leaf.shape, choices, leaf.dtype == np.uint8 and len(leaf.shape) == 3))  # the last: an image

        return Spaces(*map_space(outline, tuple(self))) == Spaces(*map_space(outline, tuple(other)))

    def check_observation(self, observation: Any) -> None:
        """InputError unless one observation has the nesting, shape and values that its space declares."""
        check_strictly(self.observation, observation)

    def check_observations(self, observations: Tree) -> None:
        """As `check_observation`, for every row of arrays `[N, ...]`."""
        check_strictly(self.observation, observations, leading=(count_rows(observations),))


def read_spaces(observation_space: Any, action_space: Any) -> Spaces:
    """Reads one environment's spaces into the form that an algorithm's `build` takes.

    Args:
        observation_space: Gymnasium's or Gym's `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or any `Tuple` or
            string-keyed `Dict` of them.
        action_space: the same.

    Returns:
        The `observation` and `action` spaces as plain data: each array's dtype and inclusive bounds, nested in dicts
        and tuples as they were given.

    Raises:
        InputError: for a space of another kind, an empty one, or a choice among more than 2**24 options.

    Examples:
        >>> from gymnasium.spaces import Box, Discrete
        >>> from pathrl.trainers.algorithm import read_spaces
        >>> read_spaces(Box(-1, 1, (3,)), Discrete(2))
        Spaces(observation=float32[3] numbers from -1.0 to 1.0, action=int64[] choices from 0 to 1)
    """
    spaces = Spaces(read_space(observation_space, "observation"), read_space(action_space, "action"))
    for role, given, space in zip(Spaces._fields, (observation_space, action_space), spaces, strict=True):
        sizes = [leaf.low.size for leaf in space_leaves(space)]
        if not sum(sizes) or (role == "action" and not all(sizes)):
            raise InputError(f"the {role} space {_name(given)} is empty, or a part of it is; give it some content")
        if any(leaf.discrete and leaf.choices.max(initial=0) > _MOST_OPTIONS for leaf in space_leaves(space)):
            raise InputError(f"the {role} space {_name(given)} has over {_MOST_OPTIONS:,} options; make it a Box")
    if isinstance(spaces.observation, dict) and MASK_KEY in spaces.observation and not spaces.masked:
        entries = sum(leaf.low.size for leaf in space_leaves(spaces.observation[MASK_KEY]))
        warnings.warn(
            f"the observation's {MASK_KEY!r} has {entries} entries and the actions have {sum(spaces.coding.counts)} "
            "options, so it is an input like any other and forbids nothing; give it an entry for each option",
            stacklevel=2,
        )
    return spaces


def class_names(value: Any) -> set[str]:
    """Of its class and its bases, so that no library need be imported to tell what it is."""
    return {kind.__name__ for kind in type(value).__mro__}


def _name(space: Any) -> str:
    return " ".join(repr(space).split())


def read_space(space: Any, role: str, place: str = "") -> Any:
    """One of the two, by its `role`: "observation" or "action". `place` leads to it, as `['mission']` does."""
    kinds = class_names(space)
    if "Box" in kinds:
        return ArraySpace(False, np.array(space.low, space.dtype), np.array(space.high, space.dtype))
    if "MultiBinary" in kinds:
        return ArraySpace(role == "action", np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype))
    if {"Discrete", "MultiDiscrete"} & kinds:
        counts = np.asarray(space.n if "Discrete" in kinds else space.nvec, np.int64)
        low = np.zeros_like(counts) + np.asarray(getattr(space, "start", 0), np.int64)
        if np.any((high := low + counts - 1) > np.iinfo(space.dtype).max):
            raise InputError(f"the {role} space {_name(space)} runs past what {space.dtype} holds; widen its dtype")
        return ArraySpace(True, np.array(low, space.dtype), np.array(high, space.dtype))
    if "Tuple" in kinds:
        return tuple(read_space(part, role, f"{place}[{k}]") for k, part in enumerate(space.spaces))
    if "Dict" in kinds and isinstance(space.spaces, Mapping) and all(isinstance(k, str) for k in space.spaces):
        keys = list(space.spaces) if role == "action" else sorted(space.spaces)
        return {key: read_space(space.spaces[key], role, f"{place}[{key!r}]") for key in keys}
    fix = f"to have Box, Discrete, MultiDiscrete or MultiBinary {role}s, or a Tuple or string-keyed Dict of them"
    if "MissionSpace" in kinds:
        fix = "in minigrid.wrappers.FlatObsWrapper, or in ImgObsWrapper to leave the mission out"
    where = f" at {role}{place}" if place else ""
    raise InputError(f"the {role} space {_name(space)[:200]}{where} is not supported; wrap the environment {fix}")
