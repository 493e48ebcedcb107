"""Sends a run's config and metrics to Weights & Biases or MLflow, from a thread that training never waits for."""

import contextlib
import os
import queue
import re
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...configs._schema import setting_text
from ...trainers.drivers.protocol import OFFLINE_UPDATE, Row
from ...utils.errors import InputError, one_line
from ...utils.io.files import read_json, write_json
from ...utils.system.imports import import_extra
from .metrics_log import on_its_axis

Rows = Sequence[tuple[int, Row]]

_PROJECT = "pathrl"
_CLOSE_SECONDS = 60
_MOST_WAITING = 100_000


class Tracked(NamedTuple):
    """A run, its flat `settings`, and the name of its sweep if it has one."""

    folder: Path
    settings: Mapping[str, Any]
    group: str | None


class Wandb:
    """Steps are a metric like any other: W&B's own must rise, and a resumed run repeats some."""

    def __init__(self, run: Tracked, known_id: str | None) -> None:
        import wandb

        self.id = known_id or uuid.uuid4().hex[:16]
        # It would otherwise send the command line, which may hold a password, and take over the console.
        quiet = wandb.Settings(console="off", silent=True, x_disable_meta=True, disable_git=True, save_code=False)
        names: dict[str, Any] = {
            "project": os.getenv("WANDB_PROJECT", _PROJECT),
            "name": run.folder.name,
            "group": run.group,
        }
        self._run = wandb.init(id=self.id, resume="allow", reinit="create_new", settings=quiet, **names)
        self._run.config.update(dict(run.settings), allow_val_change=True)
        self._run.define_metric("*", step_metric="step")
        self._run.define_metric("offline/*", step_metric=OFFLINE_UPDATE)

    def log(self, rows: Rows) -> None:
        for step, row in rows:
            place, named = on_its_axis(step, row)
            self._run.log(named | {OFFLINE_UPDATE if OFFLINE_UPDATE in row else "step": place})

    def close(self, outcome: str) -> None:
        self._run.finish(exit_code=int(outcome != "FINISHED"))


class Mlflow:
    """It refuses to change a parameter, so a later value is a tag."""

    def __init__(self, run: Tracked, known_id: str | None) -> None:
        import mlflow

        self._client, self._entities = mlflow.MlflowClient(), mlflow.entities
        self.id = known_id or self._create(run)
        self._client.update_run(self.id, status="RUNNING")
        known = self._client.get_run(self.id).data.params
        texts = {self._name(key): setting_text(value)[:6000] for key, value in run.settings.items()}
        self._client.log_batch(
            self.id,
            params=[mlflow.entities.Param(key, text) for key, text in texts.items() if key not in known],
            tags=[mlflow.entities.RunTag(key, text) for key, text in texts.items() if known.get(key, text) != text],
        )

    def _create(self, run: Tracked) -> str:
        name = os.getenv("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        if not (experiment := os.getenv("MLFLOW_EXPERIMENT_ID")):
            with contextlib.suppress(Exception):  # it exists, or the next call says what is wrong
                self._client.create_experiment(name)
            experiment = self._client.get_experiment_by_name(name).experiment_id
        tags = {"sweep": run.group} if run.group else {}
        return self._client.create_run(experiment, tags=tags, run_name=run.folder.name).info.run_id

    @staticmethod
    def _name(name: str) -> str:
        """It takes only some characters, and nothing that could be another path."""
        return "/".join(re.sub(r"[^\w\-. ]|^\.|^$", "_", part) for part in name[:200].split("/"))

    def log(self, rows: Rows) -> None:
        now, placed = round(1000 * time.time()), [on_its_axis(step, row) for step, row in rows]
        metrics = [self._entities.Metric(self._name(k), x, now, place) for place, row in placed for k, x in row.items()]
        self._client.log_batch(self.id, metrics=metrics)

    def close(self, outcome: str) -> None:
        self._client.set_terminated(self.id, outcome)


_CLIENTS: dict[str, Callable[[Tracked, str | None], Any]] = {"wandb": Wandb, "mlflow": Mlflow}


def checked_trackers(names: str | Iterable[str]) -> tuple[str, ...]:
    """InputError unless each is known and installed."""
    listed = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in listed:
        if name not in _CLIENTS:
            raise InputError(f"track={name!r} is not allowed; use {' or '.join(_CLIENTS)}")
        import_extra(name, f"track={name}", name)
    return listed


class Trackers:
    """`ids` is the file in which a run keeps the id that each tracker knows it by."""

    def __init__(self, names: Sequence[str], run: Tracked, ids: Path) -> None:
        self._run, self._ids, self._lock = run, ids, threading.Lock()
        self._queues = {name: queue.SimpleQueue[Rows | str]() for name in names}
        self._failures = queue.SimpleQueue[tuple[str, str]]()
        self._threads = {x: threading.Thread(target=self._send, args=(x, self._queues[x]), daemon=True) for x in names}
        for thread in self._threads.values():
            thread.start()

    def log(self, rows: Rows) -> None:
        for name, waiting in self._queues.items():
            waiting.put(rows)
            if waiting.qsize() > _MOST_WAITING:
                self._failures.put((name, "it does not keep up"))
        self._warn()

    def close(self, outcome: str) -> None:
        """`outcome` is FINISHED, FAILED or KILLED."""
        deadline = time.monotonic() + _CLOSE_SECONDS
        for waiting in self._queues.values():
            waiting.put(outcome)
        for name in self._queues:
            self._threads[name].join(max(deadline - time.monotonic(), 0))
            if self._threads[name].is_alive():
                self._failures.put((name, f"it did not finish within {_CLOSE_SECONDS} seconds"))
        self._warn()

    def _warn(self) -> None:
        while not self._failures.empty():
            name, reason = self._failures.get()
            if self._queues.pop(name, None):
                warnings.warn(f"{name} lacks some of this run ({reason}); metrics.jsonl has all of it", stacklevel=2)

    def _send(self, name: str, waiting: "queue.SimpleQueue[Rows | str]") -> None:
        try:
            client = _CLIENTS[name](self._run, self._known_ids().get(name))
            with self._lock:
                write_json(self._ids, self._known_ids() | {name: client.id})
            item: Rows | str = ()
            while not isinstance(item, str):
                rows = list[tuple[int, Row]]()
                while not isinstance(item := waiting.get(), str):
                    rows += item
                    if waiting.empty():
                        break
                client.log(rows)
            client.close(item)
        except Exception as error:
            self._failures.put((name, one_line(error)[:300]))

    def _known_ids(self) -> dict[str, str]:
        return read_json(self._ids) if self._ids.exists() else {}
