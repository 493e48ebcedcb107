"""Finds runs and monitor logs, and reads what a report needs from them. Nothing that a run names is imported."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...configs._loading import RECORD_KEYS
from ...configs._schema import flatten_keywords
from ...trainers.drivers.protocol import OFFLINE_UPDATE
from ...utils.errors import InputError
from ...utils.io.files import PathLike, read_json
from ..run.directory import RunDirectory, Status
from ..run.metrics_log import finite_number, first_loss, read_clock, read_points, read_rows
from .monitor_files import MonitorLog, MonitorRun, is_monitor_name, monitor_runs, read_monitor_file

EVALUATION, TRAINING = "eval/return", "train/return"
"""The keys of a result's curves. The first has whichever metric it is ranked by."""

MONITOR_KEY = "monitor"
"""The setting that names a monitor log, which has no others to be told apart by."""
DIGESTS = {"env_code": "code", "dataset_fingerprint": "dataset"}
"""Settings that stand for parts of a run's identity."""
SCORED_EPISODES = 100

MAX_PLAN_BYTES = 64 << 20

_DEEPEST = 3
_WANTED = "give the directory of a run or of a sweep, or a monitor CSV"


class Criterion(NamedTuple):
    """The evaluation metric that runs are ranked by. With a `sign` of -1, less is better."""

    name: str = "return"
    sign: int = 1

    @classmethod
    def of(cls, text: str | None, paths: Sequence[PathLike] = ()) -> "Criterion":
        """By default, what a lone sweep among `paths` was ranked by."""
        if text is None and len(paths) == 1 and (plan := RunDirectory(paths[0]).sweep).is_file():
            with contextlib.suppress(InputError, AttributeError):  # a report needs no plan
                text = read_json(plan, MAX_PLAN_BYTES).get("rank_by")
        if text is None:
            return cls()
        if not isinstance(text, str) or not (
            name := text.removeprefix("-").removeprefix("eval/").removeprefix("info/")
        ):
            raise InputError(f"rank_by={text!r} is not allowed; name an evaluation metric, such as success or -length")
        if text.removeprefix("-").startswith(("eval/info/", "info/")):
            name = f"info/{name}"
        return cls(name, -1 if text.startswith("-") else 1)

    @property
    def text(self) -> str:
        return "-" * (self.sign < 0) + self.name

    @property
    def metrics(self) -> tuple[str, ...]:
        """What it may be logged as, the likeliest first."""
        return (f"eval/{self.name}",) if self.name == "return" else (f"eval/{self.name}", f"eval/info/{self.name}")


BY_RETURN = Criterion()


@dataclasses.dataclass(frozen=True)
class RunResult:
    """`curves` has each metric's steps and values `[2, points]`, and `clock` has steps and seconds likewise.

    A run with offline updates and no step also has `by_updates`: itself, with those updates in place of steps.
    """

    path: Path
    settings: dict[str, Any]
    status: Status
    curves: dict[str, np.ndarray]
    clock: np.ndarray
    is_monitor: bool = False
    by_updates: "RunResult | None" = None
    criterion: Criterion = BY_RETURN

    @property
    def returns(self) -> np.ndarray:
        """What it is judged by: its evaluations, or a monitor's episodes."""
        return self.curves[TRAINING if self.is_monitor else EVALUATION][1]

    @property
    def score(self) -> float | None:
        """The latest evaluation, or the mean of a monitor's latest episodes. A failed run has none."""
        latest = self.returns[-SCORED_EPISODES if self.is_monitor else -1 :]
        return float(latest.mean()) if len(latest) and self.status != "failed" else None


def read_results(paths: Iterable[PathLike], criterion: Criterion = BY_RETURN) -> list[RunResult]:
    """Each path is a run, a sweep, a monitor CSV or a folder of them. What a folder holds is skipped if unreadable."""
    results: dict[Path, RunResult] = {}
    logs: dict[Path, MonitorLog] = {}
    for path in paths:
        given = RunDirectory(path).path
        if not (given.is_dir() or given.is_file()):
            raise InputError(f"{given} is not a directory or a file; {_WANTED}")
        if not (found := [given] if given.is_file() else list(_find(given, _DEEPEST))):
            raise InputError(f"{given} holds no run and no monitor.csv; {_WANTED}")
        for place in found:
            try:
                if place.is_file():
                    logs[place.resolve()] = read_monitor_file(place)
                else:
                    results[place.resolve()] = _read(RunDirectory(place), criterion)
            except InputError as error:
                if len(found) == 1 and (place == given or place.is_file()):
                    raise
                warnings.warn(f"left out of the report: {error}", stacklevel=2)
    if criterion != BY_RETURN:
        _require_metric(criterion, [*results.values()], [*logs])
    return [*results.values(), *map(_from_monitor, monitor_runs(logs.values()))]


def _require_metric(criterion: Criterion, results: Sequence[RunResult], logs: Sequence[Path]) -> None:
    if logs:
        raise InputError(
            f"{logs[0]} has no evaluations to rank by {criterion.text}; leave it out, or leave rank_by out"
        )
    if not any(len(run.returns) for run in results):
        files = [file for run in results if (file := RunDirectory(run.path).metrics).exists()]
        if known := {name for file in files for row in read_rows(file) for name in row if name.startswith("eval/")}:
            raise InputError(
                f"no run has evaluated {criterion.name!r}; set rank_by to one of {', '.join(sorted(known))}"
            )


def _find(folder: Path, depth: int) -> Iterator[Path]:
    """Runs' directories, and the monitor CSVs outside them."""
    run = RunDirectory(folder)
    if run.config.is_file() and run.metrics.exists():
        yield folder
        return
    children = sorted(folder.iterdir())
    # Stable-Baselines3 names a log .monitor.csv if its folder is new. macOS keeps metadata in ._ files.
    found = [x for x in children if is_monitor_name(x.name) and not x.name.startswith("._") and x.is_file()]
    for child in children if depth else ():
        if child.is_dir() and not child.name.startswith("."):
            found += _find(child, depth - 1)
    yield from found or ([folder] if run.config.is_file() else [])  # other libraries write a config.json too


def _from_monitor(run: MonitorRun) -> RunResult:
    settings = {"env": run.env_id or "unnamed environment", MONITOR_KEY: run.name}
    settings |= {} if run.seed is None else {"seed": run.seed}
    curves = {EVALUATION: _columns([]), TRAINING: run.curve}
    return RunResult(run.path, settings, "finished", curves, run.clock, is_monitor=True)


def _read(run: RunDirectory, criterion: Criterion) -> RunResult:
    stored = run.read_config()
    values = flatten_keywords({key: value for key, value in stored.items() if key not in RECORD_KEYS})
    identity = stored["identity"] if isinstance(stored.get("identity"), dict) else {}
    values |= identity.get("captured", {}) | {key: identity[part] for key, part in DIGESTS.items() if part in identity}
    status = run.status()

    def along(axis: str, key: str, other: str) -> RunResult:
        names = other, *criterion.metrics
        beside, *found = read_points(run.metrics, *names, axis=axis) if run.metrics.exists() else [[], []]
        curves = {EVALUATION: _columns(next(filter(None, found), [])), key: _columns(beside)}
        clock = read_clock(run.clock, axis) or _even_pace(run)
        start = [] if not clock or clock[0][0] == 0 else [(0.0, 0.0)]  # offline updates take time at step 0
        return RunResult(run.path, values, status, curves, _columns([*start, *clock]), criterion=criterion)

    result = along("step", TRAINING, TRAINING)
    evaluates = (values.get("env") or values.get("env_fn")) and values.get("eval_episodes") != 0
    if status == "finished" and not len(result.returns) and evaluates and criterion == BY_RETURN:
        raise InputError(f"{run.metrics} has no evaluation, although the run finished; restore it from a copy")
    if values.get("offline_updates") and not any(curve[0].any() for curve in result.curves.values()):
        return dataclasses.replace(result, by_updates=along(OFFLINE_UPDATE, "loss", first_loss(run.metrics)))
    return result


def _even_pace(run: RunDirectory) -> list[tuple[float, float]]:
    """The clock of a run from before clock.jsonl existed."""
    summary = run.summary_if_reached(0) or {}
    steps, speed = summary.get("steps", 0), summary.get("steps_per_second", 0)
    return [(steps, steps / speed)] if finite_number(speed) and speed > 0 else []


def _columns(points: list[tuple[float, float]]) -> np.ndarray:
    return np.array(points, np.float64).reshape(-1, 2).T
