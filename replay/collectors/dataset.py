"""A dataset as a source of experience: its paths for each update, or its steps for batches of them."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from ...utils.errors import InputError
from ...utils.seeding import Stream, stream_generator
from ...utils.trees import tree_map
from ..batch import PathSpans

if TYPE_CHECKING:
    from ..datasets import Dataset


class LoggedPaths:
    """Has actions in the policy's units. `most_slots` and `keep_steps` are those of `for_update`."""

    def __init__(self, dataset: "Dataset", most_slots: int, keep_steps: int | None) -> None:
        self.dataset, self._most_slots, self._keep_steps = dataset, most_slots, keep_steps
        lengths = dataset.lengths
        self.longest, step_starts = int(lengths.max()), np.cumsum(lengths) - lengths
        self._spans = PathSpans(
            tree_map(np.ascontiguousarray, dataset.observations),
            dataset.spaces.coding.in_policy_units(dataset.actions),
            np.ascontiguousarray(dataset.rewards, np.float32),
            step_starts + np.arange(len(lengths)),
            step_starts,
            lengths,
            dataset.terminated,
        )

    @functools.cached_property
    def slots(self) -> int:
        """The most states that `for_update` gives."""
        if self.longest >= self._most_slots:
            raise InputError(
                f"dataset_slots={self._most_slots} is too small for a logged episode of {self.longest} steps; "
                f"raise it to at least {self.longest + 1}"
            )
        return min(self._most_slots, self.dataset.num_steps + len(self.dataset))

    def for_update(self, seed: int, updates: int, step: int) -> tuple[PathSpans, int]:
        """The paths for the update that follows `updates` others at step `step`, and how many steps count as new.

        They are all that are still kept or, if those have over `most_slots` states, a sample that fits. They leave in
        a random order, evenly over the first `keep_steps` steps; with None, they stay. The choice follows from the
        arguments, so a checkpoint needs no record of it.
        """
        chosen, steps = stream_generator(seed, Stream.DATASET).permutation(len(self.dataset)), self._spans.steps
        if step and self._keep_steps is not None:
            chosen = chosen[: -(-len(chosen) * max(self._keep_steps - step, 0) // max(self._keep_steps, 1))]
        if steps[chosen].sum() + len(chosen) > self.slots:
            chosen = stream_generator(seed, Stream.DATASET, updates + 1).permutation(chosen)
            chosen = chosen[: np.searchsorted(np.cumsum(steps[chosen] + 1), self.slots, side="right")]
        return self._spans.only(np.sort(chosen)), 0 if updates else int(steps[chosen].sum())

    @property
    def for_sampling(self) -> PathSpans:
        """Every path, for a store that draws single steps."""
        if self._keep_steps is not None:
            raise InputError(
                f"dataset_keep_steps={self._keep_steps} is only for a path buffer; leave it out, and set "
                "agent.dataset_share"
            )
        return self._spans
