"""The actions that resuming replays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .spaces import ArraySpace

MAX_REPLAYED_STEPS = 100_000
"""An episode longer than this is forgotten, so that memory stays bounded."""

_FIRST_TRIM = 1024


class ActionHistory:
    """The actions of each environment's open episode, kept as one list of rows `[N, ...]`.

    With `shared_bound`, `MAX_REPLAYED_STEPS` counts the steps of all the environments together.
    """

    def __init__(self, space: ArraySpace, open_episodes: Sequence[Any], shared_bound: bool = False) -> None:
        self._most_rows = MAX_REPLAYED_STEPS // (len(open_episodes) if shared_bound else 1)
        longest = max(map(len, open_episodes))
        rows = np.zeros((longest, len(open_episodes), *space.shape), space.dtype)
        self._starts = [longest - len(actions) for actions in open_episodes]  # negative once forgotten
        for index, actions in enumerate(open_episodes):
            if len(actions):
                rows[self._starts[index] :, index] = actions
        self._rows = list(rows)
        self._trim_at = longest + _FIRST_TRIM

    def append(self, row: np.ndarray) -> None:
        self._rows.append(row)
        if len(self._rows) >= self._trim_at:
            unneeded = min((start for start in self._starts if self._replayable(start)), default=len(self._rows))
            del self._rows[:unneeded]
            self._starts = [start - unneeded for start in self._starts]
            self._trim_at = len(self._rows) + _FIRST_TRIM

    def restart(self, index: int) -> None:
        """The environment's next action begins an episode."""
        self._starts[index] = len(self._rows)

    def actions_of(self, index: int) -> np.ndarray | None:
        """`[steps, ...]`; None if the episode is too long to replay."""
        start = self._starts[index]
        return np.array([row[index] for row in self._rows[start:]]) if self._replayable(start) else None

    def _replayable(self, start: int) -> bool:
        return len(self._rows) - start <= self._most_rows
