"""Finds runs and reads what a report needs from them. Nothing that a run names is imported."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...configs._loading import RECORD_KEYS
from ...configs._schema import flatten
from ...utils.errors import InputError
from ...utils.files import PathLike
from ..clock import read_clock
from ..metrics_log import finite_number, read_points
from ..run_directory import RunDirectory, Status

METRICS = ("eval/return", "train/return")

_DEEPEST = 3


@dataclasses.dataclass(frozen=True)
class RunResult:
    """`curves` has each metric's steps and values `[2, points]`, and `clock` has steps and seconds likewise."""

    path: Path
    settings: dict[str, Any]
    status: Status
    curves: dict[str, np.ndarray]
    clock: np.ndarray

    @property
    def score(self) -> float | None:
        """The latest evaluation; a failed run has none."""
        returns = self.curves["eval/return"][1]
        return float(returns[-1]) if len(returns) and self.status != "failed" else None


def read_results(paths: Iterable[PathLike]) -> list[RunResult]:
    """Each path is a run, a sweep or a folder of them. A run found inside one is skipped if it cannot be read."""
    results: dict[Path, RunResult] = {}
    for path in paths:
        given = RunDirectory(path).path
        if not given.is_dir():
            raise InputError(f"{given} is not a directory; give the directory of a run or of a sweep")
        if not (found := list(_find_runs(given, _DEEPEST))):
            raise InputError(f"{given} holds no run; give the directory of a run or of a sweep")
        for folder in found:
            try:
                results[folder.resolve()] = _read(RunDirectory(folder))
            except InputError as error:
                if folder == given:
                    raise
                warnings.warn(f"left out of the report: {error}", stacklevel=2)
    return list(results.values())


def _find_runs(folder: Path, depth: int) -> Iterator[Path]:
    if RunDirectory(folder).config.is_file():
        yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _find_runs(child, depth - 1)


def _read(run: RunDirectory) -> RunResult:
    values = flatten({key: value for key, value in run.read_config().items() if key not in RECORD_KEYS})
    kwargs = values.pop("env_kwargs", {})
    values |= {f"env_kwargs.{key}": value for key, value in kwargs.items()} if isinstance(kwargs, dict) else {}
    lines = read_points(run.metrics, *METRICS) if run.metrics.exists() else [[] for _ in METRICS]
    curves = {name: _columns(points) for name, points in zip(METRICS, lines, strict=True)}
    status = run.status()
    if status == "finished" and not lines[0]:
        raise InputError(f"{run.metrics} has no evaluation, although the run finished; restore it from a copy")
    clock = read_clock(run.clock) or _even_pace(run)
    return RunResult(run.path, values, status, curves, _columns([(0, 0), *clock] if clock else []))


def _even_pace(run: RunDirectory) -> list[tuple[float, float]]:
    """The clock of a run from before clock.jsonl existed."""
    summary = run.summary_if_reached(0) or {}
    steps, speed = summary.get("steps", 0), summary.get("steps_per_second", 0)
    return [(steps, steps / speed)] if finite_number(speed) and speed > 0 else []


def _columns(points: list[tuple[float, float]]) -> np.ndarray:
    return np.array(points, np.float64).reshape(-1, 2).T
