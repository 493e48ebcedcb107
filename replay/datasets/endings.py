"""Where episodes end and why, from what each format logs."""

import warnings

import numpy as np

from ...utils.spans import span_indices

# Short episodes share a length by chance, and no common environment has a limit this low.
_LEAST_LIMIT = 20
_FIX = "pass max_episode_steps, the environment's step limit"


def stops_after(last: np.ndarray) -> np.ndarray:
    """The row after each episode, from flags `[N]` on last rows. The end of the file ends one too."""
    return np.append(np.flatnonzero(last[:-1]) + 1, len(last))


def split_at_limit(stops: np.ndarray, limit: int | None, source: str) -> np.ndarray:
    """For a file that flags terminations only: a stretch without one holds a timeout after every `limit` rows."""
    lengths = np.diff(stops, prepend=0)
    if limit is None:
        warnings.warn(
            f"{source} does not mark timeouts, so an episode that ran out of time would be joined to the next (the "
            f"longest has {lengths.max():,} steps); {_FIX}",
            stacklevel=2,
        )
        return stops
    timeouts = (lengths - 1) // limit
    inner = np.repeat(stops - lengths, timeouts) + limit * span_indices(np.ones_like(timeouts), timeouts)
    return np.union1d(stops, inner)


def ended_early(stops: np.ndarray, done: np.ndarray, limit: int | None, source: str) -> np.ndarray:
    """Which episodes terminated, where `done [episodes]` is also set by a timeout: those that end before the limit."""
    lengths = np.diff(stops, prepend=0)
    if limit is None and done.any():
        longest = int(lengths.max())
        shared = int((lengths == longest).sum())
        if shared > 1 and longest >= _LEAST_LIMIT:
            limit, reading = longest, f"the {shared:,} longest episodes, of {longest:,} steps, are taken as timeouts"
        else:
            reading = "every end is taken as a termination"
        warnings.warn(f"{source} does not tell timeouts from terminations, so {reading}; {_FIX}", stacklevel=2)
    return done if limit is None else done & (lengths < limit)
