"""Keeps only the newest frame of each stacked observation, and stacks them again on reading."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...utils.errors import InputError
from ...utils.trees import Tree

MOST_FRAMES, _MOST_GUESSED = 256, 16


def stack_axis(observations: Tree, frames: int) -> int:
    """Where `observations [N, ...]` hold their frames: on the first axis after N, or else on the last."""
    shape: tuple[int, ...] = observations.shape[1:] if isinstance(observations, np.ndarray) else ()
    if frames not in shape[:1] + shape[-1:]:
        given = f"have shape {shape}" if isinstance(observations, np.ndarray) else "are nested"
        raise InputError(
            f"frame_stack={frames} needs observations whose first or last axis is {frames} long, and these {given}; "
            "set it to the number of frames that the environment stacks, or to 1"
        )
    return 1 if shape[0] == frames else -1


def likely_frames(observations: Tree) -> int:
    """How many frames `observations [N, ...]` look like a stack of. Three are taken for colours."""
    if not isinstance(observations, np.ndarray) or observations.ndim < 4:
        return 1
    first, *sides, last = observations.shape[1:]
    likely = [n for n in (first, last) if 1 < n <= _MOST_GUESSED < min(sides[:2]) and n != 3]
    return likely[0] if likely else 1


class FrameStacks:
    """Rows are numbered as in the ring, `slot * lanes + lane`.

    An episode's first stack is kept whole unless it is one frame repeated, so any padding comes back as it was.
    """

    def __init__(self, frames: int, observations: np.ndarray, rows: int) -> None:
        self._frames, self._axis, self._lanes = frames, stack_axis(observations, frames), len(observations)
        self._depths = np.zeros(rows, np.uint8)  # how many earlier frames of its own episode a row's stack has
        self._latest = np.moveaxis(np.zeros_like(observations), self._axis, 1).copy()
        self.openings: dict[int, np.ndarray] = {}

    def newest_frames(self, observations: np.ndarray) -> np.ndarray:
        """`[T, N, ...]` without the stack's axis."""
        return observations[:, :, -1] if self._axis == 1 else observations[..., -1]

    def continued_by(self, observations: np.ndarray, first: np.ndarray) -> bool:
        """Whether each of `observations [T, N, ...]` is `first [T, N]`, or the one before moved on."""
        before = self._latest
        for step, starts in zip(observations, first, strict=True):
            stacks = np.moveaxis(step, self._axis, 1)
            if not (starts | (stacks[:, :-1] == before[:, 1:]).reshape(self._lanes, -1).all(axis=1)).all():
                return False
            before = stacks
        return True

    def keep_whole(self, rows: np.ndarray, observations: np.ndarray) -> None:
        """The `observations [B, ...]` of `rows [B]`, whose earlier frames are about to be overwritten."""
        for row, stack in zip(rows.tolist(), np.moveaxis(observations, self._axis, 1), strict=True):
            self.openings[row] = stack[:-1]

    def record(self, observations: np.ndarray, first: np.ndarray, row: int) -> None:
        """Notes the steps that go into the ring from `row` on."""
        lanes, rows = self._lanes, len(self._depths)
        for step, starts in zip(observations, first, strict=True):
            stacks = np.moveaxis(step, self._axis, 1)
            earlier = np.minimum(self._depths[(row - lanes) % rows :][:lanes], self._frames - 2)
            self._depths[row : row + lanes] = np.where(starts, 0, earlier + 1)
            for lane in np.flatnonzero(starts).tolist():
                if (stacks[lane, :-1] != stacks[lane, -1]).any():
                    self.openings[row + lane] = stacks[lane, :-1].copy()
            row = (row + lanes) % rows
        self._latest[...] = stacks

    def read(self, frames: np.ndarray, rows: np.ndarray, older: np.ndarray) -> np.ndarray:
        """The stacks `[B, ...]` of `rows [B]`, each of which has `older` slots before it in the ring.

        Where earlier frames have been overwritten, the oldest one left is repeated.
        """
        depths = np.minimum(self._depths[rows], older)
        sources = rows[:, None] - self._lanes * np.minimum(np.arange(self._frames)[None, ::-1], depths[:, None])
        sources %= len(frames)
        stacks = frames.take(sources, axis=0)
        for place in np.flatnonzero(depths < self._frames - 1):
            if (opening := self.openings.get(sources[place, 0])) is not None:
                stacks[place, : self._frames - 1 - depths[place]] = opening[depths[place] :]
        return np.moveaxis(stacks, 1, self._axis)

    def state_dict(self) -> dict[str, Tree]:
        openings = {"rows": np.array([*self.openings], np.int64), "frames": np.array([*self.openings.values()])}
        return {"depths": self._depths, "latest": self._latest, "openings": openings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._depths[...], self._latest[...] = state["depths"], state["latest"]
        self.openings = dict(zip(state["openings"]["rows"].tolist(), state["openings"]["frames"], strict=True))
