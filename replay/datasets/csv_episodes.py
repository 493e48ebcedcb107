"""Which rows of a CSV make up each episode, from whichever labels, step counts and flags it has."""

import warnings

import numpy as np

from ...utils.errors import InputError
from .csv_cells import BLANK, LABELS
from .csv_header import FLAGS
from .endings import ended_early, split_at_limit, stops_after
from .episodes import Ends

# A value `[N]` for each row, by role.
Marks = dict[str, np.ndarray]


def group_rows(marks: Marks) -> np.ndarray | None:
    """Puts `marks` in the order of episodes and steps. Returns that order `[N]`, or None if it was the file's."""
    labels = [_filled_down(marks[role]) for role in LABELS if role in marks]
    if not labels:
        return None
    group = labels[0]
    if len(labels) == 2:
        group = group.astype(np.int64) * (int(labels[1].max()) + 2) + labels[1]
    marks["group"] = group
    order = None if (group[1:] >= group[:-1]).all() else np.argsort(group, kind="stable")
    if "episode" in marks and "step" in marks:
        arranged = slice(None) if order is None else order
        if (_same(group[arranged]) & (np.diff(marks["step"][arranged]) < 0)).any():
            by_step = np.lexsort((marks["step"], group))
            # Steps that come twice belong to logs that were joined, and then only the file's order tells them apart.
            if not (_same(group[by_step]) & _same(marks["step"][by_step])).any():
                order = by_step
    for role in marks if order is not None else ():
        marks[role] = marks[role][order]
    return order


def _filled_down(labels: np.ndarray) -> np.ndarray:
    """A sheet may name an episode on its first row only."""
    if not (blank := labels == BLANK).any():
        return labels
    return labels[np.maximum.accumulate(np.where(blank, 0, np.arange(len(labels))))]


def _same(values: np.ndarray) -> np.ndarray:
    return values[1:] == values[:-1]


def find_ends(marks: Marks, has_next: bool, limit: int | None, source: str) -> Ends:
    """For rows in order. The stops count steps, and so leave the bare rows out."""
    flags = [role for role in FLAGS if role in marks]
    if not flags and "episode" not in marks:
        raise InputError("nothing says where episodes end; add a column named episode, or terminated and truncated")
    bare, lines = marks["bare"], marks["line"]

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise InputError(f"line {lines[wrong.argmax()]} of {source} {problem}")

    # These have a value for each row but the last, and say what lies between it and the next.
    apart = ~_same(marks["group"]) if "group" in marks else np.zeros(len(bare) - 1, bool)
    flagged = np.zeros(len(bare), bool)
    for role in flags:
        marks[role][1:] |= marks[role][:-1] & bare[1:] & ~apart  # a final observation takes its step's flags
        flagged |= marks[role]
    ended, gaps = flagged[:-1] & ~bare[1:], np.zeros_like(apart)
    if "step" in marks:
        strides, inside = np.diff(marks["step"]), ~(apart | ended)
        refuse(inside & (strides == 0), "has the same step as the row after it; remove one, or add an episode column")
        if (back := inside & (strides < 0)).sum() > (inside & (strides > 0)).sum():
            refuse(back, "has a later step than the row after it; sort the rows by time")
        if 2 * (inside & (strides == 1)).sum() > inside.sum():
            gaps = inside & (strides > 1)
        apart |= strides <= 0
    if "episode" in marks:
        problem = "ends an episode that goes on in the next row; flag only last rows, or remove the episode column"
        refuse(ended & ~apart & (np.diff(lines) == 1), problem)
    if gaps.any():
        warnings.warn(
            f"steps are missing after line {lines[gaps.argmax()]} of {source}, and a path is cut short at each such "
            f"gap ({gaps.sum():,} in all); restore them, or remove the step column",
            stacklevel=2,
        )
    last = np.append(apart | ended | gaps, True)
    lone = np.append(True, last[:-1] | bare[:-1])
    refuse(bare & (lone | ~last), "has no action and no reward; only an episode's last row may leave them out")

    row_stops = stops_after(last)
    closed, at_end = bare[row_stops - 1], {role: marks[role][row_stops - 1] for role in flags}
    stops = row_stops - np.cumsum(closed)
    # A log may stop in the middle of its last episode.
    broken_off = stops[np.append(gaps, True)[row_stops - 1]]
    told = len(flags) > 1 or closed.any() or {"episode", "step", "truncated"} & marks.keys()
    if not told and (limit is not None or not (has_next or "done" in marks)):
        split = split_at_limit(stops, limit, source)
        at_end = {role: np.isin(split, stops[ended]) for role, ended in at_end.items()}
        stops, closed = split, np.zeros(len(split), bool)
    return Ends(stops, _terminated(at_end, stops, ~np.isin(stops, broken_off), limit, source), closed)


def _terminated(flags: Marks, stops: np.ndarray, whole: np.ndarray, limit: int | None, source: str) -> np.ndarray:
    """From the flags `[episodes]` of last rows. `whole` is false where a path may stop before its episode does."""
    if "terminated" in flags:
        return flags["terminated"]
    if "truncated" in flags:
        return flags.get("done", whole) & ~flags["truncated"]
    if "done" in flags:
        lengths = np.diff(stops, prepend=0)
        if (whole & ~flags["done"] & (lengths == lengths.max())).any():  # evidently timeouts do not set it
            return flags["done"]
        return ended_early(stops, flags["done"], limit, source)
    if limit is None:
        warnings.warn(
            f"{source} has no end flags, so every episode is taken as cut short; add a column named terminated, or "
            "pass max_episode_steps, the environment's step limit",
            stacklevel=2,
        )
        return np.zeros(len(stops), bool)
    return ended_early(stops, whole, limit, source)
