"""Learning curves against steps and against wall time, with their intervals."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imread, imsave
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ...utils.io.files import first_bytes
from .groups import Group, Section

# Okabe and Ito's palette, which readers with colour blindness can tell apart, less its yellow and with a grey.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")

_ROWS = {"eval/return": "evaluation return", "train/return": "training return"}
_OFFLINE_ROWS = {"eval/return": "evaluation return", "loss": "loss"}
_MOST_MARKED = 25
_LEGEND_WIDTH = 120  # in characters
_SOFTWARE = "pathrl report"


def draw(section: Section) -> np.ndarray:
    """RGBA pixels `[height, width, 4]`: the best groups, as many as there are colours."""
    drawn = list(zip(section.groups, COLOURS, strict=False))
    labels = [f"{number}. {group.label}" for number, (group, _) in enumerate(drawn, start=1)]
    labels = [label if len(label) <= _LEGEND_WIDTH else f"{label[:_LEGEND_WIDTH]}…" for label in labels]
    columns = max(1, min(4, _LEGEND_WIDTH // (max(map(len, labels)) + 8)))
    runs = [run for group in section.groups for run in group.runs]
    rows = {"train/return": "episode return"} if all(run.is_monitor for run in runs) else _ROWS
    if section.offline:
        rows = _OFFLINE_ROWS if any(len(run.returns) for run in runs) else {"loss": "loss"}
    step_label = "offline updates" if section.offline else "environment steps"
    time_label = (
        "wall time (seconds)" if any(run.is_monitor for run in runs) else "wall time after compilation (seconds)"
    )
    figure = Figure(
        figsize=(11, 1.2 + 2.8 * len(rows) + 0.22 * -(-len(drawn) // columns)), dpi=140, layout="constrained"
    )
    grid = figure.subplots(len(rows), 2, sharex="col", sharey="row", squeeze=False)
    for row, (metric, name) in zip(grid, rows.items(), strict=True):
        label = f"evaluation {section.criterion.name}" if metric == "eval/return" else name
        row[0].set_ylabel(label, parse_math=False)
        for axes, against_time in zip(row, (False, True), strict=True):
            for group, colour in reversed(drawn):  # the best goes on top
                _draw_curve(axes, group, colour, metric, against_time)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
    for axes, name in zip(grid[-1], (step_label, time_label), strict=True):
        axes.set(xlabel=name, xlim=(0, None))
    grid[-1][0].xaxis.set_major_formatter(EngFormatter(sep=""))
    which = f"; the best {len(COLOURS)} of {len(section.groups)}" if len(section.groups) > len(COLOURS) else ""
    figure.suptitle(f"{section.env}: interquartile mean over seeds, with 95% intervals{which}", parse_math=False)
    handles = [Line2D([], [], color=colour, linewidth=2.5) for _, colour in drawn]
    for text in figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False).get_texts():
        text.set_parse_math(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def as_png(pictures: Sequence[np.ndarray]) -> bytes:
    """One above another."""
    file = io.BytesIO()
    imsave(file, np.concatenate(pictures), format="png", metadata={"Software": _SOFTWARE})
    return file.getvalue()


def is_signed(path: Path) -> bool:
    """Whether `as_png` made the file."""
    return f"Software\0{_SOFTWARE}".encode() in first_bytes(path, 256)


def shows(path: Path, pngs: Sequence[bytes]) -> bool:
    """Whether the file's pixels are those of `pngs`, one above another."""
    try:
        return np.array_equal(imread(path), np.concatenate([imread(io.BytesIO(png)) for png in pngs]))
    except (OSError, SyntaxError, ValueError):  # Pillow raises SyntaxError for what is no PNG
        return False


def _draw_curve(axes: Any, group: Group, colour: str, metric: str, against_time: bool) -> None:
    if (curve := group.curve(metric, against_time)) is None:
        return
    places, (values, low, high) = curve
    if len(places) == 1:
        axes.vlines(places, low, high, color=colour, alpha=0.35, linewidth=5)
    axes.fill_between(places, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.plot(places, values, color=colour, linewidth=1.7, marker="o" if len(places) <= _MOST_MARKED else "", ms=3.5)
