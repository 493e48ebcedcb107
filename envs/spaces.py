"""Observation and action spaces as plain data, whichever library described them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.trees import Tree, tree_leaves, tree_map

# Environments write "no bound" as infinity or as the largest float32.
_UNBOUNDED = 1e30


@dataclasses.dataclass(frozen=True, eq=False)
class ArraySpace:
    """One array of a space. `low` and `high` are inclusive, and have its shape and dtype.

    A `discrete` array holds choices, which networks see one-hot.
    """

    discrete: bool
    low: np.ndarray
    high: np.ndarray

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ArraySpace)
            and (self.discrete, self.dtype) == (other.discrete, other.dtype)
            and np.array_equal(self.low, other.low)
            and np.array_equal(self.high, other.high)
        )

    def __repr__(self) -> str:
        kind = "choices" if self.discrete else "numbers"
        reach = f" from {self.low.min()} to {self.high.max()}" if self.low.size else ""
        return f"{self.dtype}{list(self.shape)} {kind}{reach}"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def dtype(self) -> np.dtype:
        return self.low.dtype

    @property
    def choices(self) -> np.ndarray:
        """How many values each element of a discrete array can take, flattened."""
        return (self.high.astype(np.int64) - self.low + 1).reshape(-1)

    @functools.cached_property
    def bounded(self) -> np.ndarray:
        return (self.low.astype(np.float64) > -_UNBOUNDED) & (self.high.astype(np.float64) < _UNBOUNDED)

    @functools.cached_property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle and half the width of each element's range; 0 and 1 where it is unbounded."""
        low = np.where(self.bounded, self.low.astype(np.float64), -1)
        high = np.where(self.bounded, self.high.astype(np.float64), 1)
        return np.asarray((low + high) / 2), np.asarray((high - low) / 2)

    def blank_actions(self, *leading: int) -> np.ndarray:
        """Zeroed actions in a policy's units: choices `[*leading]`, or numbers `[*leading, size]`."""
        return np.zeros(leading, np.int32) if self.discrete else np.zeros((*leading, self.low.size), np.float32)

    def action_converter(self, xp: Any = np, rescale: bool = True) -> Callable[[Array], Array]:
        """From a policy's choices `[N]`, or its numbers `[N, size]` with bounds at ±1, to new actions `[N, *shape]`.

        Without `rescale`, numbers are only clipped. `xp` is the array library. It runs on every step, so whatever can
        be settled beforehand is.
        """
        dtype, shape = self.dtype, (-1, *self.shape)
        if self.discrete:
            offset = self.low
            return (lambda choices: choices.astype(dtype) + offset) if offset else (lambda x: x.astype(dtype))
        low, high, whole = self.low.reshape(1, -1), self.high.reshape(1, -1), dtype.kind != "f"
        precision = np.promote_types(dtype, np.float32)
        centre, radius = (part.reshape(1, -1).astype(precision) for part in self.centre_and_radius)
        rescale = rescale and bool(centre.any() or (radius != 1).any())
        recast = dtype != np.float32 or len(self.shape) != 1
        contiguous = {"order": "C"} if xp is np else {}

        def convert(actions: Array) -> Array:
            if rescale:
                actions = actions * radius + centre
            actions = xp.minimum(xp.maximum(xp.rint(actions) if whole else actions, low), high, **contiguous)
            return actions.astype(dtype).reshape(shape) if recast else actions

        return convert

    def in_policy_units(self, actions: np.ndarray) -> np.ndarray:
        """Undoes `action_converter` for `actions [N, *shape]`. Those outside the bounds stay outside."""
        if self.discrete:
            return (actions.astype(np.int64) - self.low).astype(np.int32)
        centre, radius = (part.reshape(1, -1).astype(np.float32) for part in self.centre_and_radius)
        return ((actions.reshape(len(actions), -1) - centre) / np.where(radius > 0, radius, 1)).astype(np.float32)


class Spaces(NamedTuple):
    """`observation` is an `ArraySpace`, or dicts and tuples of them."""

    observation: Any
    action: ArraySpace

    def blank_observations(self, *leading: int) -> Tree:
        """Zeroed observations `[*leading, ...]`."""
        return map_space(lambda leaf: np.zeros(leading + leaf.shape, leaf.dtype), self.observation)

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

        return map_space(outline, tuple(self)) == map_space(outline, tuple(other))

    def check_observation(self, observation: Any) -> None:
        """InputError unless one observation has the nesting, shape and kind of number that its space declares."""

        def check(leaf: ArraySpace, given: Any) -> None:
            array = np.asarray(given)
            if array.shape != leaf.shape or array.dtype.kind not in "biuf":
                raise ValueError(f"it has {array.dtype}{list(array.shape)} in place of {leaf}")
            if leaf.dtype.kind != "f" and not np.array_equal(array, array.astype(leaf.dtype)):
                raise ValueError(f"it has values that {leaf.dtype} cannot hold")

        try:
            map_space(check, self.observation, observation)
        except (ValueError, TypeError, LookupError) as error:
            problem = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"the observation does not match the observation space: {problem}; correct one of them"
            ) from None


def map_space(function: Any, space: Any, *values: Tree) -> Tree:
    """`function(leaf, *matching values)` for each `ArraySpace`, nested as `space` is."""
    if isinstance(space, ArraySpace):
        return function(space, *values)
    if isinstance(space, dict):
        return {key: map_space(function, part, *(v[key] for v in values)) for key, part in space.items()}
    return tuple(map_space(function, part, *(v[i] for v in values)) for i, part in enumerate(space))


def read_spaces(observation_space: Any, action_space: Any) -> Spaces:
    """Reads Gymnasium's or Gym's spaces. InputError for one that cannot be trained on."""
    if not {"Box", "Discrete"} & space_kinds(action_space) or 0 in action_space.shape:
        raise InputError(
            f"the action space {_name(action_space)} is not supported; wrap the environment to take Discrete "
            "or Box actions"
        )
    spaces = Spaces(_read(observation_space), _read(action_space))
    if not sum(leaf.size for leaf in tree_leaves(spaces.blank_observations())):
        raise InputError(f"the observation space {_name(observation_space)} is empty; give it some content")
    return spaces


def space_kinds(space: Any) -> set[str]:
    """Class names, so that neither library need be imported."""
    return {kind.__name__ for kind in type(space).__mro__}


def _name(space: Any) -> str:
    return " ".join(repr(space).split())


def _read(space: Any) -> Any:
    kinds = space_kinds(space)
    if "Box" in kinds:
        return ArraySpace(False, np.array(space.low, space.dtype), np.array(space.high, space.dtype))
    if "MultiBinary" in kinds:
        return ArraySpace(False, np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype))
    if {"Discrete", "MultiDiscrete"} & kinds:
        counts = np.asarray(space.n if "Discrete" in kinds else space.nvec)
        low = np.zeros_like(counts) + getattr(space, "start", 0)
        return ArraySpace(True, np.array(low, space.dtype), np.array(low + counts - 1, space.dtype))
    if "Tuple" in kinds:
        return tuple(_read(part) for part in space.spaces)
    if "Dict" in kinds and isinstance(space.spaces, Mapping) and all(isinstance(k, str) for k in space.spaces):
        return {key: _read(space.spaces[key]) for key in sorted(space.spaces)}
    raise InputError(
        f"the observation space {_name(space)} is not supported; wrap the environment to give Box, Discrete, "
        "MultiDiscrete or MultiBinary observations, or a Tuple or string-keyed Dict of them"
    )
