"""Groups runs that differ only in seed, and ranks the groups of each environment.

A group's score is the interquartile mean, with its bootstrap interval (Agarwal et al., 2021, arXiv:2108.13264).
"""

import dataclasses
import functools
import json
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...configs._schema import KWARGS_KEYS, setting_text
from .results import DIGESTS, MONITOR_KEY, Criterion, RunResult

# These change neither what is learned nor how it is measured.
_INCIDENTAL = ("seed", "checkpoint_every", "eval_every", "offline_eval_every", "video", "env_timeout", "deterministic")
_MOST_POINTS = 100
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """`low` and `high` bound the 95% interval. With one seed they equal `value`."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(values: Any) -> Any:
    """Along axis 0: the mean without the lowest and the highest quarter, each rounded down to whole values."""
    return np.sort(values, axis=0)[_middle(len(values))].mean(axis=0)


def estimate(values: Any) -> Estimate:
    """For `values [seeds, ...]`; each interval holds for its own point."""
    resampled = np.tensordot(_resampling_weights(len(values)), np.sort(values, axis=0), 1)
    value, (low, high) = interquartile_mean(values), np.percentile(resampled, [2.5, 97.5], axis=0)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def _middle(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@functools.lru_cache(4)
def _resampling_weights(count: int) -> np.ndarray:
    """`[resamples, count]`: what each rank adds to a resample's interquartile mean, which is then one product."""
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))[:, _middle(count)]
    return np.array([np.bincount(row, minlength=count) for row in ranks]) / ranks.shape[1]


@dataclasses.dataclass(frozen=True)
class Group:
    """`differing` holds the settings that tell this group from the others of its environment."""

    settings: dict[str, Any]
    differing: dict[str, Any]
    runs: list[RunResult]

    @property
    def label(self) -> str:
        texts = [f"{key.removeprefix('agent.')}={setting_text(value)}" for key, value in self.differing.items()]
        return ", ".join(texts) or str(self.settings.get("algorithm", "")).upper()

    def count(self, status: str) -> int:
        return sum(run.status == status for run in self.runs)

    @functools.cached_property
    def counted(self) -> list[RunResult]:
        """The finished runs, or while there are none, those under way."""
        status = "finished" if self.count("finished") else "unfinished"
        return [run for run in self.runs if run.status == status]

    @functools.cached_property
    def scores(self) -> list[float]:
        return [run.score for run in self.counted if run.score is not None]

    @property
    def best_first(self) -> list[RunResult]:
        """The runs that have a score."""
        scored = [run for run in self.counted if run.score is not None]
        return sorted(scored, key=lambda run: -run.criterion.sign * (run.score or 0))

    @functools.cached_property
    def score(self) -> Estimate | None:
        return Estimate(*map(float, estimate(self.scores))) if self.scores else None

    def curve(self, metric: str, against_time: bool) -> tuple[np.ndarray, Estimate] | None:
        """The estimate over seeds, at the points of the run that lasts longest."""
        lines = []
        for run in self.counted:
            steps, values = _thinned(run.curves.get(metric, np.zeros((2, 0))))
            if len(steps) and (run.clock.size or not against_time):
                lines.append((np.interp(steps, *run.clock) if against_time else steps, values))
        if not lines:
            return None
        grid = max((places for places, _ in lines), key=lambda places: places[-1])
        return grid, estimate([np.interp(grid, *line) for line in lines])


class Section(NamedTuple):
    """One environment's groups, best first, and the keys in which they differ.

    If no run has taken a step, the section is `offline`, and its curves follow the offline updates.
    """

    env: str
    keys: list[str]
    groups: list[Group]
    offline: bool = False

    @property
    def criterion(self) -> Criterion:
        return self.groups[0].runs[0].criterion


def rank(results: Iterable[RunResult]) -> list[Section]:
    """Returns of different environments cannot be compared, so each is ranked on its own."""
    by_env: dict[str, list[RunResult]] = {}
    for run in results:
        env = run.settings.get("env") or run.settings.get("env_fn") or "no environment"
        by_env.setdefault(str(env), []).append(run)
    return [_section(env, runs) for env, runs in sorted(by_env.items())]


def _section(env: str, runs: Sequence[RunResult]) -> Section:
    offline = any(run.by_updates for run in runs) and all(run.by_updates or not len(run.returns) for run in runs)
    if offline:
        runs = [run.by_updates or run for run in runs]
    keys = _differing_keys([run for run in runs if not run.is_monitor])
    if logs := sum(run.is_monitor for run in runs):
        keys = list(dict.fromkeys([*(["algorithm"] if logs < len(runs) else []), *keys, MONITOR_KEY]))
    legible = [key for key in keys if key not in DIGESTS]
    if len(_alike(runs, legible)) == len(_alike(runs, keys)):
        keys = legible
    groups = []
    for members in _alike(runs, keys):
        if len({str(run.settings.get("seed")) for run in members}) < len(members):
            warnings.warn(f"the group of {members[0].path} repeats a seed, so its interval is too narrow", stacklevel=2)
        settings = {key: value for key, value in members[0].settings.items() if key not in _INCIDENTAL}
        groups.append(Group(settings, {key: settings[key] for key in keys if key in settings}, members))
    return Section(env, keys, sorted(groups, key=_standing), offline)


def _alike(runs: Sequence[RunResult], keys: Sequence[str]) -> list[list[RunResult]]:
    alike: dict[str, list[RunResult]] = {}
    for run in runs:
        alike.setdefault(json.dumps([run.settings.get(key) for key in keys], sort_keys=True), []).append(run)
    return list(alike.values())


def _standing(group: Group) -> tuple[float, ...]:
    """The survivors flatter a group that lost seeds, so it goes below those that lost none."""
    if group.score is None:
        return (math.inf,)
    all_evaluations = [run.returns.mean() for run in group.counted if run.score is not None]
    sign = group.runs[0].criterion.sign
    return group.count("failed") > 0, -sign * group.score.value, -sign * interquartile_mean(all_evaluations)


def _differing_keys(runs: Sequence[RunResult]) -> list[str]:
    """An agent's key counts only if it differs within one algorithm. A key that a run lacks is newer than it."""
    seen: dict[tuple[str, str], set[str]] = {}
    for key in dict.fromkeys(key for run in runs for key in run.settings if key not in _INCIDENTAL):
        for run in runs:
            if key in run.settings or key.startswith(tuple(f"{section}." for section in KWARGS_KEYS)):
                scope = str(run.settings.get("algorithm")) if key.startswith("agent.") else ""
                seen.setdefault((key, scope), set()).add(json.dumps(run.settings.get(key), sort_keys=True))
    return list(dict.fromkeys(key for (key, _), values in seen.items() if len(values) > 1))


def _thinned(curve: np.ndarray) -> np.ndarray:
    """Averages neighbouring points of a long curve `[2, points]`."""
    if curve.shape[1] <= _MOST_POINTS:
        return curve
    edges = np.linspace(0, curve.shape[1], _MOST_POINTS + 1).astype(int)
    return np.add.reduceat(curve, edges[:-1], axis=1) / np.diff(edges)[None]
