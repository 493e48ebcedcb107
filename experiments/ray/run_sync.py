"""The files that travel between a sweep and its Ray workers: a job's inputs, and the runs that it trains.

A run's files go in an order that leaves the copy resumable wherever the stream breaks off.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ...configs import Config
from ...utils.io.files import Version
from ..run.directory import RunDirectory
from ..sweeps.directory import set_aside
from .transfer import Piece, Receiver, chunks, copies, file_tail, whole_file

INPUTS = "inputs"
"""A worker's folder for them. No member has this name."""


class Upload(NamedTuple):
    """The `chunks` of a file or a directory, which a worker receives as `name`."""

    name: str
    chunks: list[Any]


class InputUploads:
    """Stores each dataset and starting policy once, for every worker. `put` stores a chunk and returns its handle."""

    def __init__(self, put: Callable[[Any], Any]) -> None:
        self._put, self._lock = put, threading.Lock()
        self._uploads: dict[str, Upload] = {}

    def of(self, config: Config) -> dict[str, Upload]:
        """By the path that the config gives. Threads may call this at once."""
        named = ((config.dataset, _dataset_files), (config.init_from, _policy_files))
        with self._lock:
            for text, files in named:
                if text and text not in self._uploads:
                    self._uploads[text] = self._upload(*files(text))
            return {text: self._uploads[text] for text, _ in named if text}

    def _upload(self, root: Path, files: list[Path]) -> Upload:
        name = f"{INPUTS}/{len(self._uploads)}/{root.resolve().name}"
        pieces = copies((Path(name, path.relative_to(root)).as_posix(), path) for path in files)
        return Upload(name, [self._put(chunk) for chunk in chunks(pieces)])


def _dataset_files(text: str) -> tuple[Path, list[Path]]:
    from ...replay.datasets.formats.minari import find_minari  # most sweeps never need the readers

    path = Path(text).expanduser()
    if folder := find_minari(path):
        return folder, sorted(folder.rglob("*"))
    return path, [*path.glob("meta/info.json"), *path.rglob("*.parquet")] if path.is_dir() else [path]


def _policy_files(text: str) -> tuple[Path, list[Path]]:
    run = RunDirectory(text)
    return run.path, [run.config, *run.checkpoints.files_of_latest()]


def for_resuming(run: RunDirectory) -> Iterator[Piece]:
    return copies((_name(run, path), path) for path in _records(run, *run.checkpoints.files_of_latest()))


def _records(run: RunDirectory, *latest: Path) -> tuple[Path, ...]:
    """What a run reads or adds to when it goes on."""
    return (
        run.config,
        run.tracking,
        run.metrics,
        run.clock,
        run.checkpoints.path("best"),
        *latest,
        run.summary,
        run.failure,
    )


class RunReceiver(Receiver):
    """Keeps each run's previous checkpoint as the run itself does, so that it never has to travel.

    A worker knows only of a run's records, so any other file that is here already is not the worker's to replace.
    """

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        super().__init__(folder, names)
        runs = [RunDirectory(folder / name) for name in names]
        self._by_latest = {run.checkpoints.path("latest"): run.checkpoints for run in runs}
        self._replaceable = {path for run in runs for path in (*_records(run), run.curve)}

    def _replacing(self, path: Path) -> contextlib.AbstractContextManager[Path]:
        if path in self._by_latest:
            return self._by_latest[path].replacing("latest")
        if path not in self._replaceable and path.exists():
            set_aside(path, "has the name of a file that a worker made")
        self._replaceable.add(path)
        return super()._replacing(path)


class RunSender:
    """Follows a run while it trains. The copy is taken to hold what the directory holds now."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._marks = [run.summary, run.failure]
        self._sent = {path: Version.of(path.stat()) for path in self._files()}
        self._growing: set[Path] = set()

    def changes(self) -> Iterator[Piece]:
        """Brings the copy up to date. The run need not wait: an open file outlives its replacement."""
        with contextlib.ExitStack() as stack:
            # A summary vouches for a checkpoint, and a checkpoint for the logs. Opening them in that order and
            # sending them in the other means that nothing arrives ahead of what it relies on.
            vouching = [*self._marks, self._run.checkpoints.path("latest")]
            opened = self._open(stack, vouching)
            opened |= self._open(stack, [x for x in self._files() if x not in vouching])
            removable = *self._marks, self._run.checkpoints.path("best")
            gone = [path for path in removable if path in self._sent and path not in opened]
            if self._run.config in opened:
                yield from self._change(self._run.config, *opened.pop(self._run.config))
            for path in gone:
                del self._sent[path]
                yield Piece(_name(self._run, path), "remove")
            for path in reversed(opened):
                yield from self._change(path, *opened[path])

    def _files(self) -> list[Path]:
        """Hidden ones are locks and unfinished writes. A `RunReceiver` keeps a previous checkpoint of its own."""
        found = list[Path]()
        for folder, folders, names in os.walk(self._run.path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [Path(folder, name) for name in names if not name.startswith(".")]
        return [path for path in found if path != self._run.checkpoints.previous]

    def _open(self, stack: contextlib.ExitStack, paths: list[Path]) -> dict[Path, tuple[BinaryIO, Version]]:
        opened: dict[Path, tuple[BinaryIO, Version]] = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                file = stack.enter_context(path.open("rb"))
                opened[path] = file, Version.of(os.fstat(file.fileno()))
        return opened

    def _change(self, path: Path, file: BinaryIO, version: Version) -> Iterator[Piece]:
        before, name = self._sent.get(path), _name(self._run, path)
        if before == version:
            return
        if before and path in self._growing and version.size >= before.size:
            yield from file_tail(name, file, before.size, version.size)
        else:
            yield from whole_file(name, file, version.size)
        self._sent[path] = version._replace(size=file.tell())
        # A resumed log is first cut back to its checkpoint, so its first change is sent whole.
        if path in (self._run.metrics, self._run.clock) or path.name.startswith("events."):
            self._growing.add(path)


def _name(run: RunDirectory, path: Path) -> str:
    return path.relative_to(run.path.parent).as_posix()
