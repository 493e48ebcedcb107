"""A bounded record of the open episodes' actions, which resuming replays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...utils.trees import Tree, tree_assign, tree_take
from ..spaces.arrays import blank_values, count_rows, map_space

MAX_REPLAYED_STEPS = 100_000
"""An episode longer than this is forgotten, so that memory stays bounded."""

_FIRST_TRIM = 1024


class ActionHistory:
    """The actions of each environment's open episode, kept as one list of rows `[N, ...]`.

    With `shared_bound`, `MAX_REPLAYED_STEPS` counts the steps of all the environments together.
    """

    def __init__(self, space: Any, open_episodes: Sequence[Any], shared_bound: bool = False) -> None:
        self._most_rows = MAX_REPLAYED_STEPS // (len(open_episodes) if shared_bound else 1)
        self._space, lengths = space, list(map(count_rows, open_episodes))
        rows = blank_values(space, longest := max(lengths), len(open_episodes))
        self._starts = [longest - length for length in lengths]  # negative once forgotten
        for index, actions in enumerate(open_episodes):
            if lengths[index]:
                tree_assign(rows, (slice(self._starts[index], None), index), actions)
        self._rows = [tree_take(rows, step) for step in range(longest)]
        self._trim_at = longest + _FIRST_TRIM

    def append(self, row: Tree) -> None:
        self._rows.append(row)
        if len(self._rows) >= self._trim_at:
            unneeded = min((start for start in self._starts if self._replayable(start)), default=len(self._rows))
            del self._rows[:unneeded]
            self._starts = [start - unneeded for start in self._starts]
            self._trim_at = len(self._rows) + _FIRST_TRIM

    def restart(self, index: int) -> None:
        """The environment's next action begins an episode."""
        self._starts[index] = len(self._rows)

    def keep_first(self, count: int) -> None:
        del self._starts[count:]

    def actions_of(self, index: int) -> Tree:
        """`[steps, ...]`; None if the episode is too long to replay."""
        if not self._replayable(start := self._starts[index]):
            return None
        return map_space(lambda _, *rows: np.array([row[index] for row in rows]), self._space, *self._rows[start:])

    def _replayable(self, start: int) -> bool:
        return len(self._rows) - start <= self._most_rows
