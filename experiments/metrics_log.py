"""metrics.jsonl and the TensorBoard events that mirror it."""

import json
import os
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary


class MetricsLog:
    """Appends rows. A resumed run passes what `sync` returned at its checkpoint, and later rows are dropped."""

    def __init__(self, path: Path, step: int = 0, size: int = 0) -> None:
        self._file = path.open("ab")
        self._file.truncate(min(size, self._file.tell()))
        self._file.seek(0, os.SEEK_END)
        now = time.time_ns()
        self._events = path.with_name(f"events.out.tfevents.{now // 10**9}.{now % 10**9:09}").open("wb")
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))  # hides dropped rows

    def write(self, step: int, metrics: Mapping[str, float | None]) -> None:
        self._file.write(json.dumps({"step": step, **metrics}, allow_nan=False).encode() + b"\n")
        self._file.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items() if value is not None]
        self._write_event(step=step, summary=Summary(value=values))

    def sync(self) -> int:
        """Makes the rows so far durable, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _write_event(self, **fields: Any) -> None:
        """Frames one TFRecord. SummaryWriter would add a thread, and a record for every single number."""
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        length = struct.pack("<Q", len(event))
        self._events.write(length + _masked_crc(length) + event + _masked_crc(event))
        self._events.flush()


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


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
