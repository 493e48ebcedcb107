"""The ranked table, as cells of text and as data."""

import math
from typing import Any

from ...configs._schema import setting_text
from .groups import Group, Section
from .results import SCORED_EPISODES


def table_cells(section: Section) -> list[list[str]]:
    """The header, and a row for each group."""
    notes = [_note(group) for group in section.groups]
    largest = max((abs(end) for group in section.groups for end in group.score or ()), default=0)
    decimals = min(max(3 - math.floor(math.log10(largest)), 0), 8) if largest else 0
    rows = [["rank", *section.keys, "seeds", f"IQM {section.criterion.name}", "95% interval", "note"]]
    for number, (group, note) in enumerate(zip(section.groups, notes, strict=True), start=1):
        settings = [setting_text(group.differing[key]) if key in group.differing else "" for key in section.keys]
        value, low, high = [f"{number:,.{decimals}f}" for number in group.score] if group.score else ("", "", "")
        interval = f"{low} to {high}" if len(group.scores) > 1 else ""
        rows.append([str(number), *settings, str(len(group.scores)), value, interval, note])
    return rows if any(notes) else [row[:-1] for row in rows]


def table_text(section: Section) -> str:
    rows = [[_printable(cell) for cell in row] for row in table_cells(section)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([_printable(section.env), *lines])


def table_rows(section: Section) -> list[dict[str, Any]]:
    return [
        {
            "env": section.env,
            "rank": number,
            "settings": group.differing,
            **dict(zip(("iqm", "low", "high"), group.score or (None,) * 3, strict=True)),
            "returns": group.scores,
            "workdirs": [str(run.path) for run in group.best_first],
            "failed": group.count("failed"),
            "unfinished": group.count("unfinished"),
        }
        for number, group in enumerate(section.groups, start=1)
    ]


def _note(group: Group) -> str:
    if group.runs[0].is_monitor:
        episodes = min(max(len(run.returns) for run in group.runs), SCORED_EPISODES)
        return {0: "no episodes", 1: "1 logged episode"}.get(episodes, f"last {episodes} logged episodes")
    if group.count("finished") and not group.scores:
        return "not evaluated"
    return ", ".join(f"{group.count(status)} {status}" for status in ("failed", "unfinished") if group.count(status))


def _printable(text: str) -> str:
    """A setting's text must not move a terminal's cursor."""
    return text if text.isprintable() else repr(text)[1:-1]
