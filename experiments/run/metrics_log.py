"""metrics.jsonl, the TensorBoard events that mirror it, and clock.jsonl."""

import contextlib
import functools
import json
import os
import struct
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from crc32c import crc32c
from tensorboard.compat.proto.event_pb2 import Event

from ...trainers.drivers.protocol import OFFLINE_UPDATE
from ...utils.io.files import append_whole, writing

_encode = json.JSONEncoder(allow_nan=False).encode
_SECONDS_BETWEEN_ROWS = 0.5
_CRC_MASK = 0xA282EAD8  # of the TFRecord format


class MetricsLog:
    """Appends rows. A resumed run passes what `sync` returned at its checkpoint, and later rows are dropped."""

    def __init__(self, path: Path, step: int = 0, size: int = 0) -> None:
        now = time.time_ns()
        with writing(path), contextlib.ExitStack() as files:
            self._file = files.enter_context(path.open("ab", buffering=0))
            self._file.seek(self._file.truncate(min(size, self._file.tell())))
            events = path.with_name(f"events.out.tfevents.{now // 10**9}.{now % 10**9:09}")
            self._events = files.enter_context(events.open("wb", buffering=0))
            # With these, TensorBoard hides what earlier files hold from the next step on.
            opening = _event(0, file_version="brain.Event:2"), _event(step + 1, session_log={"status": "START"})
            append_whole(self._events, b"".join(map(_record, opening)))
            self._files = files.pop_all()

    def write(self, rows: Iterable[tuple[int, Mapping[str, float | None]]]) -> None:
        lines, records = [], []
        for step, metrics in rows:
            lines.append(_encode({"step": step, **metrics}).encode() + b"\n")
            place, named = on_its_axis(step, metrics)
            event, slots = _blank_event(threading.get_ident(), *named)
            event.wall_time, event.step = time.time(), place
            for slot, value in zip(slots, named.values(), strict=True):
                slot.simple_value = value
            records.append(_record(event))
        append_whole(self._file, b"".join(lines))
        append_whole(self._events, b"".join(records))

    def sync(self) -> int:
        """Makes the rows so far durable, and returns their size in bytes."""
        with writing(str(self._file.name)):
            os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._files.close()


def on_its_axis(step: int, row: Mapping[str, Any]) -> tuple[int, dict[str, float]]:
    """For a viewer with one axis, where offline updates need charts of their own."""
    if OFFLINE_UPDATE not in row and None not in row.values():
        return step, dict(row)
    prefix = "offline/" if OFFLINE_UPDATE in row else ""
    named = {prefix + name: value for name, value in row.items() if value is not None and name != OFFLINE_UPDATE}
    return int(row.get(OFFLINE_UPDATE) or step), named


def _event(step: int, **content: Any) -> Any:
    return Event(wall_time=time.time(), step=step, **content)


@functools.lru_cache(maxsize=256)
def _blank_event(thread: int, *names: str) -> tuple[Any, list[Any]]:
    """For that thread to fill again and again, and its values. Making one costs more than all the rest of a row."""
    event = _event(0, summary={"value": [{"tag": name.encode(errors="replace")} for name in names]})
    return event, [*event.summary.value]


def _record(event: Any) -> bytes:
    """TensorBoard's own writer could leave half of one on a full disk, and importing it imports TensorFlow."""
    size = struct.pack("<Q", len(content := event.SerializeToString()))
    return size + _masked_crc(size) + content + _masked_crc(content)


def _masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK) % 2**32)


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a JSON lines file that have a step. A row that a crash tore is left out."""
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict) and finite_number(row.get("step")):
                yield row


def read_points(path: Path, *names: str, axis: str = "step") -> list[list[tuple[float, float]]]:
    """For each metric of a metrics.jsonl, its places on `axis` and its values. Of several at step 0, the last."""
    lines: list[list[tuple[float, float]]] = [[] for _ in names]
    for row in read_rows(path):
        for name, points in zip(names, lines, strict=True):
            if finite_number(row.get(name)) and finite_number(row.get(axis)):
                if not row[axis]:
                    points.clear()
                points.append((row[axis], row[name]))
    return lines


def first_loss(path: Path) -> str:
    """The name of the first loss that a run logs, whatever its algorithm calls it."""
    names = (name for row in read_rows(path) for name in row) if path.exists() else ()
    return next((name for name in names if name.startswith("loss/")), "loss")


def finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


class ClockLog:
    """How long a run had trained and evaluated by some of its steps. In metrics.jsonl, times would never repeat.

    Start-up and compilation are left out, because in a sweep they fall on whichever members happen to go first.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._latest = path, float("-inf")
        if path.exists() and not path.read_bytes().endswith(b"\n"):
            self._append("")  # a crash tore the last row

    def note(self, step: int, seconds: float, always: bool = False, **other_axes: int) -> None:
        if always or seconds - self._latest >= _SECONDS_BETWEEN_ROWS:
            self._latest = seconds
            self._append(json.dumps({"step": step, **other_axes, "seconds": round(seconds, 3)}))

    def _append(self, line: str) -> None:
        with writing(self._path), self._path.open("ab", buffering=0) as file:
            append_whole(file, line.encode() + b"\n")


def read_clock(path: Path, axis: str = "step") -> list[tuple[float, float]]:
    """Places on `axis` and seconds, in order. Where a run went back to a checkpoint, the later rows count."""
    points: list[tuple[float, float]] = []
    for row in read_rows(path) if path.exists() else ():
        if finite_number(row.get("seconds")) and finite_number(row.get(axis)):
            while points and points[-1][0] >= row[axis]:
                points.pop()
            points.append((row[axis], row["seconds"]))
    return points
