"""Action masks, which always travel inside the observation."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...utils.arrays import Array, namespace
from ...utils.errors import InputError, RunError
from ...utils.trees import Tree
from ..faults import place
from .arrays import ArraySpace, blank_values, leaves_in_order, space_leaves
from .base import MASK_KEY, UNMASKED_KEY, Spaces
from .mask_formats import MaskError, MaskReader, member_mask


def takes_info_masks(spaces: Spaces) -> bool:
    """Whether a mask in `info` would mean anything: there are choices, and the observation has no mask of its own."""
    return bool(spaces.coding.counts) and not spaces.masked


def with_info_masks(spaces: Spaces) -> Spaces:
    """An environment's declared spaces, once the masks in its `info` are part of its observations."""
    options = sum(spaces.coding.counts)
    mask = ArraySpace(False, np.zeros(options, bool), np.ones(options, bool))
    return spaces._replace(observation={MASK_KEY: mask, UNMASKED_KEY: spaces.observation})


def mask_in(info: Any) -> Any:
    """None if there is none."""
    return info.get(MASK_KEY) if type(info) is dict or isinstance(info, Mapping) else None


def find_info_masks(
    spaces: Spaces, present: bool | None, first_info: Callable[[], Any]
) -> tuple[Spaces, MaskReader | None, bool]:
    """The spaces with any masks from `info`, their reader, and whether masks that turn up later deserve a warning.

    `first_info()` resets an environment, and is called only if `present` is None. InputError if its mask does not fit.
    """
    if present is False or not takes_info_masks(spaces):
        return spaces, None, False
    reader = MaskReader(spaces.action)
    if not present:
        if (mask := mask_in(first_info())) is None:
            return spaces, None, True
        try:
            reader.read(mask)
        except MaskError as error:
            raise unfit_mask(error) from None
    return with_info_masks(spaces), reader, False


def unfit_mask(error: MaskError) -> InputError:
    return InputError(f'info["{MASK_KEY}"] {error}, or set action_masks=false')


def warn_of_late_mask() -> None:
    warnings.warn(
        f'step gives info["{MASK_KEY}"] but reset does not, so the masks are ignored; '
        "return one from reset too, or set action_masks=false",
        stacklevel=2,
    )


def with_mask(spaces: Spaces, observation: Any, mask: Any) -> Tree:
    """An observation of masked `spaces`, or a batch of them, from one as the environment gives it and its mask.

    A mask of None allows every action.
    """
    rest = {key: part for key, part in spaces.observation.items() if key != MASK_KEY}
    if not isinstance(observation, Mapping) or _is_bare(rest, observation):
        observation = {UNMASKED_KEY: observation}
    read = MaskReader(spaces.action).read
    try:
        count = _batch_size(rest, observation)
        if mask is None:
            flat = np.ones((*(() if count is None else (count,)), sum(spaces.coding.counts)), bool)
        else:
            flat = read(mask) if count is None else np.stack([read(member_mask(mask, row)) for row in range(count)])
    except MaskError as error:
        raise InputError(f"action_mask {error}") from None
    laid_out, start = blank_values(spaces.observation[MASK_KEY], *flat.shape[:-1]), 0
    for leaf, array in zip(*mask_leaves(spaces, spaces.observation[MASK_KEY], laid_out), strict=True):
        array[...] = flat[..., start : (start := start + leaf.low.size)].reshape(array.shape)
    return {**observation, MASK_KEY: laid_out}


def _is_bare(rest: dict[str, Any], observation: Mapping[str, Any]) -> bool:
    """Whether a dict is what goes under `UNMASKED_KEY`, and not the whole observation."""
    inner = rest[UNMASKED_KEY] if rest.keys() == {UNMASKED_KEY} else None
    if not isinstance(inner, dict):
        return False
    # A policy may need only some of the keys.
    return inner.keys() == observation.keys() or (inner.keys() < observation.keys() and UNMASKED_KEY not in observation)


def _batch_size(space: Any, observation: Any) -> int | None:
    """None for one observation, and for a malformed one, which its own check will name."""
    try:
        shape = np.shape(leaves_in_order(space, observation)[0])
    except (ValueError, TypeError, LookupError):
        return None
    return shape[0] if len(shape) == len(space_leaves(space)[0].shape) + 1 else None


def without_mask(observations: Tree) -> Tree:
    """Of a masked space, or of its values. A mask that is all there is to see stays."""
    rest = {key: part for key, part in observations.items() if key != MASK_KEY} or observations
    return rest[UNMASKED_KEY] if rest.keys() == {UNMASKED_KEY} else rest


def mask_leaves(spaces: Spaces, *trees: Tree) -> list[list[Any]]:
    """The arrays of each of `trees`, which are nested as the mask is, in the order of the actions."""
    ordered = _ordered_as(spaces.action, spaces.observation[MASK_KEY])
    return [leaves_in_order(ordered, tree) for tree in trees]


def _ordered_as(action: Any, mask: Any) -> Any:
    """An observation's keys are sorted, and an action's are as they were declared."""
    if isinstance(mask, dict) and isinstance(action, dict) and mask.keys() <= action.keys():
        return {key: _ordered_as(part, mask[key]) for key, part in action.items() if key in mask}
    if isinstance(mask, tuple) and isinstance(action, tuple) and len(mask) == len(action):
        return tuple(map(_ordered_as, action, mask))
    return mask


def flat_mask(spaces: Spaces, observations: Tree) -> Array:
    """`[N, options]`, True where one is allowed."""
    mask = observations[MASK_KEY]
    leaves = [mask] if isinstance(spaces.observation[MASK_KEY], ArraySpace) else mask_leaves(spaces, mask)[0]
    parts = [leaf.reshape(len(leaf), -1) != 0 for leaf in leaves]
    return parts[0] if len(parts) == 1 else namespace(*parts).concatenate(parts, axis=1)


def allows_an_action(spaces: Spaces, observations: Tree) -> Array:
    """`[N]`: whether each choice has an option that is allowed."""
    mask = flat_mask(spaces, observations)
    return namespace(mask).stack([mask[:, span].any(axis=1) for span in spaces.coding.option_spans]).all(axis=0)


def no_action_allowed(where: str) -> RunError:
    return RunError(f"the action mask allows no action {where}; allow one, or end the episode a step earlier")


class MaskGuard:
    """Looks at a group's `observations [N, ...]` after each call. `steps_of(row)` is the length of its episode."""

    def __init__(self, spaces: Spaces, observations: Tree, steps_of: Callable[[int], int], first: int = 0) -> None:
        self._spaces, self._observations, self._steps_of, self._first = spaces, observations, steps_of, first
        self._starts = np.array([span.start for span in spaces.coding.option_spans])
        mask = observations[MASK_KEY]
        self._flags = mask if isinstance(mask, np.ndarray) and mask.itemsize == 1 else None
        self._shortest_gap = bytes(min(spaces.coding.counts))

    @classmethod
    def of(cls, spaces: Spaces, *others: Any) -> "MaskGuard | None":
        """None without masks."""
        return cls(spaces, *others) if spaces.masked else None

    def check(self) -> None:
        """RunError if some environment may do nothing."""
        if self._flags is not None and self._shortest_gap not in self._flags.tobytes():
            return  # no run of zeros is long enough to cover a choice, which is the quickest thing to find out
        allowed = np.logical_or.reduceat(flat_mask(self._spaces, self._observations), self._starts, axis=1)
        if 0 in allowed.tobytes():
            row = int(allowed.all(axis=1).argmin())
            raise no_action_allowed(place(self._first + row, self._steps_of(row)))
