"""metrics.jsonl and the TensorBoard events that mirror it."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter


class MetricsLog:
    """Appends rows. A resumed run passes what `sync` returned at its checkpoint, and later rows are dropped."""

    def __init__(self, path: Path, step: int = 0, size: int = 0) -> None:
        self._file = path.open("ab")
        self._file.truncate(min(size, self._file.tell()))
        self._file.seek(0, os.SEEK_END)
        # The events' own writer, because SummaryWriter adds a thread and a record for every single number.
        now = time.time_ns()
        name = f"events.out.tfevents.{now // 10**9}.{now % 10**9:09}"
        self._events = RecordWriter(str(path.resolve().with_name(name)))
        self._write_event(file_version="brain.Event:2")
        self._write_event(
            step=step + 1, session_log=SessionLog(status=SessionLog.START)
        )  # hides dropped rows

    def write(self, step: int, metrics: Mapping[str, float | None]) -> None:
        self._file.write(json.dumps({"step": step, **metrics}, allow_nan=False).encode() + b"\n")
        self._file.flush()
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in metrics.items()
            if value is not None
        ]
        self._write_event(step=step, summary=Summary(value=values))

    def sync(self) -> int:
        """Makes the rows so far durable, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _write_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a metrics.jsonl, without any that a crash tore."""
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if isinstance(row, dict) and "step" in row:
                yield row
