"""A sweep's directory: sweep.json, which plans it, sweep.csv, and a run directory for each member."""

import csv
import hashlib
import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...configs._schema import setting_text
from ...utils.errors import InputError
from ...utils.io.files import Format, PathLike, read_json, replacing, write_json
from ...utils.system.progress import say
from ..reports.report import check_outputs
from ..reports.results import MAX_PLAN_BYTES
from ..run.directory import RunDirectory
from .members import Member

SWEEP_FORMAT = Format("pathrl sweep", 1)

_REPORT = ("report.html", "report.png")
_RESULTS = ("steps", "eval_return", "best_eval_return", "wall_seconds", "steps_per_second")


class BatchPosition(NamedTuple):
    """A member's position in a `vmap`, one of sweep.json's `seats`. It keeps it, as another may round differently."""

    batch: int
    place: int
    width: int


class SweepDirectory:
    """`members` has the settings of every member so far, by name; `trials` has a search's, in order."""

    def __init__(self, path: PathLike, keys: Sequence[str]) -> None:
        self.folder = RunDirectory(path)
        self.path, self.keys = self.folder.path, list(keys)
        self.members: dict[str, dict[str, Any]] = {}
        self.positions: dict[str, BatchPosition] = {}
        self.trials: list[dict[str, Any]] = []
        self.search: Any = None
        self.rank_by: str | None = None
        # Of the table as it was last written: its digest, and the members that it gave as finished.
        self._table, self._digest, self._finished = self.path / "sweep.csv", "", list[str]()

    def read(self) -> None:
        """InputError unless the directory is free, or holds a sweep over the same keys."""
        plan = self.folder.sweep
        if self.folder.holds_run():
            raise InputError(f"{self.path} holds a single run; choose another workdir for the sweep")
        if not plan.exists():
            for path in (self._table, *(self.path / name for name in _REPORT)):
                if path.exists():
                    raise InputError(f"{path} is no part of a pathrl sweep; choose another workdir")
            return
        check_outputs(self.path)
        saved = read_json(plan, MAX_PLAN_BYTES)
        SWEEP_FORMAT.check(saved, plan)
        try:
            keys, self.trials, self.search = list(saved["keys"]), list(saved["trials"]), saved["search"]
            self.members = {name: dict(settings) for name, settings in saved["members"].items()}
            self.positions = {name: BatchPosition(*map(int, position)) for name, position in saved["seats"].items()}
            self._digest, self._finished = saved.get("digest", ""), list(map(str, saved.get("finished", ())))
            self.rank_by = saved.get("rank_by")
            if any("/" in name or "=" not in name for name in self.members):
                raise ValueError("a member's name is a path")
            if not all(
                0 <= position.place < position.width <= len(self.members) for position in self.positions.values()
            ):
                raise ValueError("a position is out of range")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{plan} is damaged ({error!r}); restore it from a copy") from None
        if keys != self.keys:
            raise InputError(
                f"{self.path} holds a sweep over {', '.join(map(str, keys))}, not {', '.join(self.keys)}; "
                "repeat its keys, or choose another workdir"
            )

    def write(self) -> None:
        """The plan, and the table as the members' directories now stand."""
        rows, text = self.rows(), io.StringIO()
        writer = csv.DictWriter(text, ["member", *self.keys, "status", *_RESULTS, "error"])
        writer.writeheader()
        writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
        table = text.getvalue().encode()
        self._keep_what_only_the_table_has(table)
        self._digest, self._finished = _digest(table), [row["member"] for row in rows if row["status"] == "finished"]
        plan: dict[str, Any] = {"keys": self.keys, "members": self.members, "seats": self.positions}
        plan |= {"search": self.search, "trials": self.trials, "digest": self._digest, "finished": self._finished}
        plan |= {"rank_by": self.rank_by} if self.rank_by else {}
        write_json(self.folder.sweep, {**SWEEP_FORMAT.stamp, **plan})
        with replacing(self._table) as temporary:
            temporary.write_bytes(table)

    def _keep_what_only_the_table_has(self, new: bytes) -> None:
        if not self._table.exists() or (old := self._table.read_bytes()) == new:
            return
        if _digest(old) != self._digest:
            set_aside(self._table, "may have been edited")
        elif gone := [name for name in self._finished if not (self.path / name).exists()]:
            set_aside(self._table, f"has the result of {gone[0]}, whose directory is gone")

    def run_of(self, member: Member | str) -> RunDirectory:
        return RunDirectory(self.path / (member if isinstance(member, str) else member.name))

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(name, settings) for name, settings in self.members.items()]

    def _row(self, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        run = self.run_of(name)
        status, summary = run.status(), run.summary_if_reached(0) or {}
        results = {column: summary[column] for column in _RESULTS if summary.get(column) is not None}
        error = {"error": run.failure_line()} if status == "failed" else {}
        return {"member": name, **settings, "status": status, **results, **error}


def set_aside(path: Path, reason: str) -> None:
    """Gives a file that is in the way the first free name like `sweep.1.csv`, and says so."""
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    say(f"{path} {reason}; it is kept as {kept.name}")


def _digest(table: bytes) -> str:
    return hashlib.sha256(table).hexdigest()


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = setting_text(value)
    is_number = isinstance(value, int | float)
    return f"'{text}" if not is_number and text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text
