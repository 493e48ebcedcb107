"""The layouts that keep all steps in a few long arrays: D4RL, d3rlpy 1, Stable-Baselines and imitation."""

from collections.abc import Mapping

import numpy as np

from ...envs.masks import with_info_masks, without_mask
from ...utils.errors import InputError
from ...utils.trees import Tree
from .columns import check_scalars, read_flags, require_room
from .dataset import Dataset
from .endings import ended_early, split_at_limit, stops_after
from .episodes import INFO_MASKS, Ends, Rows, count_rows, cut
from .fitting import infer_spaces
from .masking import has_masks


def read_flat(arrays: Mapping[str, Tree], source: str, limit: int | None) -> Dataset:
    """`arrays` holds the columns of an HDF5 or .npz file, still unread."""
    if "acts" in arrays:
        return _read_imitation(arrays, source, limit)
    if "episode_starts" in arrays:
        return _read_stable_baselines(arrays, source, limit)
    if "episode_terminals" in arrays:
        return _read_d3rlpy(arrays, source)
    rows, ends = d4rl_rows(arrays)
    # Next observations show where an episode was reset, even without the limit.
    if "timeouts" not in arrays and (limit is not None or rows.next_observations is None):
        stops = split_at_limit(ends.stops, limit, source)
        ends = Ends(stops, np.isin(stops, ends.stops[ends.terminated]))
    if INFO_MASKS not in arrays or has_masks(rows.observations):
        return Dataset(cut(rows, ends, source), "d4rl", source)
    episodes = cut(rows._replace(masks=arrays[INFO_MASKS]), ends, source)
    episodes = episodes._replace(actions=as_choices(episodes.actions))
    # The masks of several choices stay as they were logged, until an environment's spaces say how to read them.
    if (spaces := infer_spaces(*episodes[:2])).masked and spaces.coding.single:
        spaces = with_info_masks(spaces._replace(observation=without_mask(spaces.observation)))
    return Dataset(episodes, "d4rl", source, spaces)


def _take(arrays: Mapping[str, Tree], layout: str, *keys: str) -> list[Tree]:
    if missing := [key for key in keys if key not in arrays]:
        held = ", ".join(repr(key[:40]) for key in sorted(arrays)[:8]) or "nothing"
        raise InputError(f"it has no {missing[0]!r}, only {held}; {layout} files need {', '.join(keys)}")
    return [arrays[key] for key in keys]


def d4rl_rows(arrays: Mapping[str, Tree]) -> tuple[Rows, Ends]:
    *columns, terminals = _take(arrays, "D4RL", "observations", "actions", "rewards", "terminals")
    rows = Rows(*columns)._replace(next_observations=arrays.get("next_observations"))
    count = count_rows(rows)
    terminals = read_flags("terminals", terminals, count)
    timeouts = read_flags("timeouts", arrays["timeouts"], count) if "timeouts" in arrays else False
    stops = stops_after(terminals | timeouts)
    return rows, Ends(stops, terminals[stops - 1])


def _read_d3rlpy(arrays: Mapping[str, Tree], source: str) -> Dataset:
    *columns, terminals = _take(arrays, "d3rlpy", "observations", "actions", "rewards", "terminals")
    rows = Rows(*columns)
    count = count_rows(rows)
    # Some files set `terminals` on the last two rows of a failure, so it cannot say where episodes end.
    stops = stops_after(read_flags("episode_terminals", arrays["episode_terminals"], count))
    episodes = cut(rows, Ends(stops, read_flags("terminals", terminals, count)[stops - 1]))
    declared = arrays.get("discrete_action")
    if getattr(declared, "shape", None) == () and declared[()]:  # type: ignore[index]
        episodes = episodes._replace(actions=as_choices(episodes.actions))
    return Dataset(episodes, "d3rlpy", source)


def as_choices(actions: Tree) -> Tree:
    """Integers `[N]` if `actions` holds one whole number a step, and otherwise `actions`."""
    if not isinstance(actions, np.ndarray) or actions.size != len(actions):
        return actions
    if max(-float(actions.min()), float(actions.max())) > 2**53:
        return actions
    choices = actions.astype(np.int64)
    return choices.reshape(-1) if (choices == actions).all() else actions


def _read_stable_baselines(arrays: Mapping[str, Tree], source: str, limit: int | None) -> Dataset:
    *columns, starts = _take(arrays, "Stable-Baselines", "obs", "actions", "rewards", "episode_starts")
    rows = Rows(*columns)
    stops = stops_after(np.roll(read_flags("episode_starts", starts, count_rows(rows)), -1))
    terminated = ended_early(stops, np.ones(len(stops), bool), limit, source)
    return Dataset(cut(rows, Ends(stops, terminated)), "stable-baselines", source)


def _read_imitation(arrays: Mapping[str, Tree], source: str, limit: int | None) -> Dataset:
    *columns, terminal, indices = _take(arrays, "imitation", "obs", "acts", "rews", "terminal", "indices")
    check_scalars("indices", indices)
    require_room(indices)
    rows, episodes = Rows(*columns), indices.shape[0] + 1
    stops = np.append(indices[:], count_rows(rows, episodes))
    if (wrong := ~(np.diff(stops, prepend=0) > 0) | (stops != np.floor(stops))).any():
        place = min(wrong.argmax(), episodes - 2)
        raise InputError(f"indices has {stops[place]} at row {place}; give rising row numbers below {stops[-1]}")
    stops, done = stops.astype(np.int64), read_flags("terminal", terminal, episodes, "the episodes number")
    return Dataset(cut(rows, Ends(stops, ended_early(stops, done, limit, source), closed=True)), "imitation", source)
