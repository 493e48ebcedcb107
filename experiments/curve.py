"""curve.png: the training and evaluation returns of a run."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..utils.files import replacing
from .metrics_log import read_rows

_LINES = {
    "train/return": {"label": "training", "color": "#8fb4d9", "linewidth": 1.2},
    "eval/return": {"label": "evaluation", "color": "#c8501e", "marker": "o", "markersize": 4},
}


def draw_curve(metrics: Path, target: Path, title: str) -> None:
    points: dict[str, list[tuple[int, float]]] = {name: [] for name in _LINES}
    for row in read_rows(metrics):
        for name in _LINES:
            if row.get(name) is not None:
                points[name].append((row["step"], row[name]))
    figure = Figure(figsize=(7, 4), dpi=120)
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.78))
    for name, style in _LINES.items():
        axes.plot([step for step, _ in points[name]], [value for _, value in points[name]], **style)  # type: ignore[arg-type]
    axes.set(xlabel="environment steps", ylabel="return", xlim=(0, None))
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    with replacing(target) as temporary:
        figure.savefig(temporary, format="png")
