"""The layouts that keep all steps in a few long arrays: D4RL, OGBench, d3rlpy 1, Stable-Baselines and imitation."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from ....envs.spaces.masks import with_info_masks, without_mask
from ....utils.errors import InputError
from ....utils.trees import Tree, tree_leaves, tree_map
from ..boundaries import AGENTS, LABELS, Marks, any_flag, ended_early, find_ends, group_rows, known_ends, stops_after
from ..columns import Column, check_numbers, check_scalars, read_flags, require_room
from ..dataset import Dataset
from ..episodes import Ends, Rows, count_rows, cut
from ..fitting import infer_spaces
from ..masking import MASK_KEYS, has_masks

_MASK_NAMES = [group + key for group in ("infos/", "") for key in MASK_KEYS]
# The first name of each that the file has is read.
_FLAG_NAMES = {
    "terminated": ("terminals", "terminations", "terminated"),
    "truncated": ("timeouts", "truncations", "truncated"),
    "done": ("dones_float", "dones", "done"),
}
_LABEL_WORDS = {"episode": ("episode", "traj", "trajectory"), "agent": AGENTS}
_LABEL_ENDINGS = ("_id", "_ids", "_idx", "_index", "_indices", "", "s")
_OGBENCH_NEEDS = {"observations", "actions", "terminals"}
_OGBENCH_KEYS = _OGBENCH_NEEDS | {"next_observations", "valids", "qpos", "qvel", "button_states", "oracle_reps"}

NO_REWARDS = "{} has no rewards, so they are all 0; that suits cloning and windows, but no method that seeks reward"


def has_flat_layout(arrays: Mapping[str, Tree]) -> bool:
    keys = set(arrays)
    return (
        bool({"acts", "episode_starts"} & keys) or {"observations", "actions", "rewards"} <= keys or _is_ogbench(keys)
    )


def _is_ogbench(keys: set[str]) -> bool:
    """Of its arrays without a task, which have no rewards."""
    return _OGBENCH_NEEDS <= keys <= _OGBENCH_KEYS


def read_flat(arrays: Mapping[str, Tree], source: str, limit: int | None) -> Dataset:
    """`arrays` holds the columns of a dict, or of an HDF5 or .npz file, still unread."""
    if "acts" in arrays:
        return _read_imitation(arrays, source, limit)
    if "episode_starts" in arrays:
        return _read_stable_baselines(arrays, source, limit)
    if "episode_terminals" in arrays:
        return _read_d3rlpy(arrays, source)
    if _is_ogbench(set(arrays)):
        warnings.warn(NO_REWARDS.format(source), stacklevel=2)
        check_scalars("terminals", terminals := arrays["terminals"])
        require_room(terminals)
        added = {"rewards": np.zeros(terminals.shape[0], np.float32), "masks": np.ones(terminals.shape[0], bool)}
        arrays = {**arrays, **added}
    return _read_d4rl(arrays, source, limit)


def _read_d4rl(arrays: Mapping[str, Tree], source: str, limit: int | None) -> Dataset:
    """Also OGBench's and jaxrl's arrays, which differ in their flags."""
    rows = Rows(*_take(arrays, "D4RL", "observations", "actions", "rewards"))
    rows = rows._replace(next_observations=arrays.get("next_observations"))
    marks = read_marks(arrays, count_rows(rows), limit)
    if not marks.keys() & {"terminated", "done", "masked", "episode"}:
        _take(arrays, "D4RL", "observations", "actions", "rewards", "terminals")
    rows = _with_action_masks(rows, arrays)
    if (order := group_rows(marks, limit)) is not None:
        rows = tree_map(lambda column: column[:][order], rows)
    return as_dataset(rows, find_ends(marks, rows, limit, source), "d4rl", source)


def _with_action_masks(rows: Rows, arrays: Mapping[str, Tree]) -> Rows:
    name = next(filter(arrays.__contains__, _MASK_NAMES), None)
    if name is None or has_masks(rows.observations):
        return rows
    check_numbers(name, masks := arrays[name], rows.rewards.shape[0], "rewards has")
    return rows._replace(masks=masks)


def as_dataset(rows: Rows, ends: Ends, format: str, source: str, discrete: bool = False) -> Dataset:
    """With `discrete`, or with masks, one whole number a step is a choice even if it was logged as a float."""
    if rows.masks is not None and not any(map(_has_whole_numbers, tree_leaves(rows.actions))):
        rows = rows._replace(masks=None)  # there are no choices to mask
    episodes, spaces = cut(rows, ends), None
    if discrete or rows.masks is not None:
        episodes = episodes._replace(actions=_as_choices(episodes.actions))
    # The masks of several choices stay as they were logged, until an environment's spaces say how to read them.
    if rows.masks is not None and (spaces := infer_spaces(*episodes[:2])).masked and spaces.coding.single:
        spaces = with_info_masks(spaces._replace(observation=without_mask(spaces.observation)))
    return Dataset(episodes, format, source, spaces)


def _has_whole_numbers(actions: Column) -> bool:
    """Whether some element is one on all of the first steps."""
    first = actions[:1000]
    return bool((first == np.floor(first.astype(float))).all(axis=0).any())


def _take(arrays: Mapping[str, Tree], layout: str, *keys: str) -> list[Tree]:
    if missing := [key for key in keys if key not in arrays]:
        held = ", ".join(repr(key[:40]) for key in sorted(arrays)[:8]) or "nothing"
        raise InputError(f"it has no {missing[0]!r}, only {held}; {layout} files need {', '.join(keys)}")
    return [arrays[key] for key in keys]


def recorded_rows(arrays: Mapping[str, Tree]) -> tuple[Rows, Ends]:
    """Of a recording, whose flags are exact."""
    keys = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    *columns, terminals, timeouts = _take(arrays, "recorded", *keys)
    count = count_rows(rows := Rows(*columns))
    terminals = read_flags("terminals", terminals, count)
    stops = stops_after(terminals | read_flags("timeouts", timeouts, count))
    return rows, Ends(stops, terminals[stops - 1])


def _read_d3rlpy(arrays: Mapping[str, Tree], source: str) -> Dataset:
    *columns, terminals = _take(arrays, "d3rlpy", "observations", "actions", "rewards", "terminals")
    rows = Rows(*columns)
    count = count_rows(rows)
    # Some files set `terminals` on the last two rows of a failure, so it cannot say where episodes end.
    stops = stops_after(read_flags("episode_terminals", arrays["episode_terminals"], count))
    ends = Ends(stops, read_flags("terminals", terminals, count)[stops - 1])
    declared = arrays.get("discrete_action")
    discrete = getattr(declared, "shape", None) == () and bool(declared[()])  # type: ignore[index]
    return as_dataset(_with_action_masks(rows, arrays), ends, "d3rlpy", source, discrete)


def _as_choices(actions: Tree) -> Tree:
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
    return as_dataset(_with_action_masks(rows, arrays), Ends(stops, terminated), "stable-baselines", source)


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
    ends = Ends(stops, ended_early(stops, done, limit, source), closed=True)
    return as_dataset(_with_action_masks(rows, arrays), ends, "imitation", source)


def read_marks(arrays: Mapping[str, Tree], count: int, limit: int | None) -> Marks:
    def optional(*names: str, kinds: str = "biuf") -> Iterator[tuple[str, Column]]:
        """An array of another shape means something else."""
        for name in filter(arrays.__contains__, names):
            if getattr(column := arrays[name], "shape", None) in ((count,), (count, 1)) and column.dtype.kind in kinds:
                yield name, column

    marks = {"bare": np.zeros(count, bool)}
    for role, names in _FLAG_NAMES.items():
        if name := next(filter(arrays.__contains__, names[:1]), None) or next(optional(*names), ("",))[0]:
            marks[role] = read_flags(name, arrays[name], count)
    if "terminated" in marks and "done" in marks and (marks["terminated"] == marks["done"])[:-1].all():
        del marks["done"]  # a second name for them marks no timeouts
    for _, column in optional("masks"):
        masks = column[:].reshape(-1)
        if ((masks >= 0) & (masks <= 1)).all():  # they may include the discount
            marks["masked"] = masks == 0
    if "masked" in marks:
        if "terminated" not in marks and "done" in marks:
            marks["terminated"] = marks.pop("done")  # so that the masks, and not the lengths, tell the timeouts
        for name, column in optional("valids"):  # OGBench's compact form, whose last rows are final observations
            finals = ~read_flags(name, column, count)
            if finals.any() and any_flag(marks)[finals].all():
                marks |= {"terminated": marks.pop("masked") & ~finals, "truncated": finals}

    labels = {}
    for role in LABELS:
        spellings = (word + ending for word in _LABEL_WORDS.get(role, (role,)) for ending in _LABEL_ENDINGS)
        if found := next(optional(*spellings, kinds="iufSU"), None):
            labels[role] = _numbered(found[1][:].reshape(-1))
    return marks | _telling(labels, known_ends(marks, limit)) if labels else marks


def _numbered(labels: np.ndarray) -> np.ndarray:
    """From 0, in the order that they first appear."""
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes]


def _telling(labels: Marks, ended: np.ndarray) -> Marks:
    """Labels that only agree with where paths end are left out, so that the episodes keep the file's order."""
    changes = {role: np.diff(values) != 0 for role, values in labels.items() if values.any()}
    if any((changed != ended if role == "episode" else changed & ~ended).any() for role, changed in changes.items()):
        return {role: labels[role] for role in changes} | {"line": np.arange(len(ended) + 1)}
    return {}
