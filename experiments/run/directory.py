"""A run's directory: who may write to it, and whether a config continues the run in it."""

import contextlib
import datetime
import fcntl
import functools
import importlib.metadata
import itertools
import json
import os
import platform
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ... import __version__
from ...configs import Config
from ...configs._loading import retunings
from ...configs._schema import (
    HISTORY_KEYS,
    RunSettings,
    as_json,
    flatten,
    flatten_keywords,
    passed_again,
    with_overrides,
)
from ...trainers.drivers.checkpoints import Checkpoints
from ...trainers.drivers.migrations import (
    FIRST_VERSION,
    RUN_FORMAT,
    UNSET,
    defaults_changed_since,
    failures_are_unmarked,
    migrated_config,
)
from ...utils.errors import InputError
from ...utils.io.files import PathLike, read_json, replacing, write_json, writing
from .metrics_log import finite_number

Status: TypeAlias = Literal["finished", "failed", "unfinished"]

AT_START = "at_start"
"""Marks a checkpoint that has only the first policy, since the config rebuilds all the rest of a run's start."""

_SIMULATORS = "gymnasium", "gym", "mujoco", "gymnax", "brax", "playground", "ale-py", "envpool"
_PACKAGES = "jax", "jaxlib", "optax", "numpy", *_SIMULATORS
# They change nothing that is learned but its rounding. After a hang, the first may need raising.
_FREE_TO_CHANGE = ("env_timeout", "env_workers", "deterministic", "devices")
_ENV_KEYS = ("env", "env_fn", "env_kwargs", "eval_env", "eval_env_fn", "eval_env_kwargs")
_FAILURE_MARK = "\n(pathrl removes this file when the run is started again.)\n"


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        if not os.fspath(path):
            raise InputError("the workdir is empty; give a directory, such as runs/a")
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.clock = self.path / "clock.jsonl"
        self.curve = self.path / "curve.png"
        self.tracking = self.path / "tracking.json"
        self.sweep = self.path / "sweep.json"
        self.checkpoints = Checkpoints(self.path)

    @classmethod
    def create_for(cls, config: Config, prefix: str = "") -> "RunDirectory":
        """A new directory under runs/, named after the algorithm, the environment and the time."""
        env = re.sub(r"[^A-Za-z0-9-]+", "-", config.env or config.env_fn or Path(config.dataset or "").stem).strip("-")[
            :60
        ]
        name = f"{prefix}{config.algorithm}_{env}_{datetime.datetime.now():%Y%m%d-%H%M%S}"
        with _refusing_unwritable(Path("runs")):
            Path("runs").mkdir(exist_ok=True)
            for attempt in itertools.count(1):
                path = Path("runs", name if attempt == 1 else f"{name}_{attempt}")
                with contextlib.suppress(FileExistsError):
                    path.mkdir()
                    break
        return cls(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the directory and keeps other runs out. The system drops the lock if this process dies."""
        with _refusing_unwritable(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is using {self.path}; wait for it, or choose another workdir") from None
            if not os.access(self.path, os.W_OK):
                raise InputError(f"cannot write to {self.path}: Permission denied; choose another workdir")
            yield

    def read_config(self) -> dict[str, Any]:
        if not self.config.is_file():
            raise InputError(f"{self.path} has no config.json; give the directory of a run{self._member_hint()}")
        values = read_json(self.config)
        RUN_FORMAT.check(values, self.config)
        return migrated_config(values)

    def holds_run(self) -> bool:
        with _refusing_unwritable(self.path):
            return self.config.exists()

    @property
    def failure(self) -> Path:
        """Where the cause of a failure goes: error.txt, unless the user has a file of that name."""
        usual, other = self.path / "error.txt", self.path / "pathrl-error.txt"
        return other if other.exists() or (usual.exists() and not self._wrote(usual)) else usual

    def _wrote(self, failure: Path) -> bool:
        with contextlib.suppress(OSError, InputError), failure.open("rb") as file:
            file.seek(max(failure.stat().st_size - len(_FAILURE_MARK), 0))
            if file.read() == _FAILURE_MARK.encode():
                return True
            return (self.path.parent / self.sweep.name).exists() and failures_are_unmarked(self.read_config())
        return False

    def status(self) -> Status:
        return "failed" if self.failure.exists() else "finished" if self.summary.exists() else "unfinished"

    def has_progress(self) -> bool:
        """Whether a checkpoint holds more than the run's start. One that cannot be read may."""
        try:
            with warnings.catch_warnings(action="ignore"):  # whoever resumes it says that it is damaged
                saved = self.checkpoints.load("latest", only=(AT_START,))
        except InputError:
            return True
        return saved is not None and AT_START not in saved

    def mark_failed(self, config: Config, message: str) -> None:
        """The mark stays until the run is started again."""
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        if not self.holds_run():
            self.write_config(config, {})
        with replacing(self.failure) as temporary:
            temporary.write_text(message.rstrip() + "\n" + _FAILURE_MARK, "utf-8", "replace")

    def failure_line(self) -> str:
        return self.failure.read_text("utf-8", "replace").partition("\n")[0]

    def summary_if_reached(self, steps: int) -> dict[str, Any] | None:
        """The summary of a run that has finished at or past `steps`."""
        if not self.summary.exists():
            return None
        summary = read_json(self.summary)
        return (
            summary
            if isinstance(summary, dict) and finite_number(summary.get("steps")) and summary["steps"] >= steps
            else None
        )

    def summary_if_done(self, config: Config) -> dict[str, Any] | None:
        """The summary of a run that `config` would not extend."""
        summary = self.summary_if_reached(config.total_steps)
        return summary if summary and summary.get("offline_updates", 0) >= config.offline_updates else None

    def continued(self, config: Config, ignore: tuple[str, ...] = (), accept_env_change: bool = False) -> Config:
        """`config`, with the history of the run that it resumes or extends, and the defaults which that began with.

        InputError if the directory holds another run, or files that a new one would replace.
        """
        with _refusing_unwritable(self.path):
            if self.sweep.exists():
                raise InputError(f"{self.path} holds a sweep; repeat its --sweep flags, or choose another workdir")
            if not self.config.exists():
                for path in (
                    self.metrics,
                    self.summary,
                    self.curve,
                    self.clock,
                    self.tracking,
                    self.path / Checkpoints.FOLDER,
                ):
                    if path.exists():
                        raise InputError(f"{path} exists but is no part of a pathrl run; choose another workdir")
                return config
        stored = self.read_config()
        saved, given = flatten_keywords(stored), flatten_keywords(as_json(config))
        kept = {key: saved[key] for key in HISTORY_KEYS if key in saved}
        if saved.get("algorithm") == config.algorithm:
            for change in defaults_changed_since(stored, retunings(config)):
                if (saved.get(change.key, UNSET), given.get(change.key, UNSET)) == (change.before, change.after):
                    kept[change.key] = change.before
        config = with_overrides(config, kept) if kept else config
        differences = self._differences(stored, config, (*ignore, *_ENV_KEYS * accept_env_change))
        if differences:
            raise InputError(
                f"{self.path} holds a different run ({'; '.join(differences.values())}); "
                "repeat its settings to resume it, or choose another workdir"
            )
        return config

    def env_differences(self, config: Config, ignore: tuple[str, ...]) -> str:
        """Those in the keys that name the environments."""
        differences = self._differences(self.read_config(), config, ignore)
        return "; ".join(text for key, text in differences.items() if key in _ENV_KEYS)

    @staticmethod
    def _differences(stored: dict[str, Any], config: Config, ignore: tuple[str, ...]) -> dict[str, str]:
        saved, given = flatten(stored), flatten(as_json(config))
        if saved.get("algorithm") != config.algorithm:
            given = {"algorithm": config.algorithm}
        # Where the run lacks a key, it had no such feature. Masks in `info` are the exception: a run whose
        # environment has them goes on only with them off.
        saved = as_json(RunSettings(action_masks=config.action_masks)) | saved
        free = {*ignore, *_FREE_TO_CHANGE, *passed_again(config, saved)}
        growing = ["total_steps"] + ["offline_updates"] * (saved["total_steps"] == 0)
        return {
            key: f"{key} is {json.dumps(saved[key])} there and {json.dumps(value)} here"
            for key, value in given.items()
            if key in saved
            and key not in free
            and json.dumps(value, sort_keys=True) != json.dumps(saved[key], sort_keys=True)
            and not (key in growing and isinstance(saved[key], int) and value > saved[key])
        }

    def _member_hint(self) -> str:
        return ", such as one of this sweep's members" if self.sweep.exists() else ""

    def write_config(self, config: Config, identity: Mapping[str, Any]) -> None:
        first = self.read_config()[FIRST_VERSION] if self.holds_run() else RUN_FORMAT.version
        records = {"identity": identity, FIRST_VERSION: first, "versions": _versions()}
        write_json(self.config, {**RUN_FORMAT.stamp, **as_json(config), **records})


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"pathrl": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


@contextlib.contextmanager
def _refusing_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to {path}: {reason}; choose another workdir") from error
