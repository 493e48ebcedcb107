"""One picture of every tuned config's evaluations: a panel for each task, and a line for each seed."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from scores import AUTHORS, TARGETS

from pathrl.experiments.reports.figure import COLOURS

COLUMNS = 4
LABELS = {"ppo": "PPO", "awr": "AWR", "dqn": "DQN", "authors": "AWR, the authors' preset", "sac": "SAC", "td3": "TD3"}
COLOUR_OF = dict(zip(LABELS, COLOURS, strict=False))
TARGET_STYLE = {"linestyle": (0, (4, 3)), "linewidth": 1}


def draw_seeds(axes, result, colour):
    """Each seed thinly, and their mean."""
    curves = [np.array(one["evaluation"]).T for one in result["runs"]]
    for curve in curves:
        axes.plot(*curve, color=colour, alpha=0.3, linewidth=0.8)
    steps = curves[0][0]
    axes.plot(steps, np.mean([np.interp(steps, *curve) for curve in curves], axis=0), color=colour, linewidth=2.2)
    axes.set_title(result["config"]["env"], fontsize=11)


def draw(results, path):
    """`results` are by trial's name."""
    tasks = {task: targets for task, targets in TARGETS.items() if all(targets.values())}
    rows = -(-len(tasks) // COLUMNS)
    figure = Figure(figsize=(14, 2.8 * rows + 0.7), dpi=110, layout="constrained")
    for place, (task, targets) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        for algorithm, target in targets.items():
            if result := results.get(f"{algorithm}_{task}"):
                draw_seeds(axes, result, COLOUR_OF[algorithm])
                axes.axhline(target, color=COLOUR_OF[algorithm], **TARGET_STYLE)
        if (name := f"awr_{task}_paper") in AUTHORS and name in results:
            draw_seeds(axes, results[name], COLOUR_OF["authors"])
        axes.set_xlim(0, None)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    handles = [Line2D([], [], color=colour, linewidth=2.2) for colour in COLOUR_OF.values()]
    handles.append(Line2D([], [], color="grey", **TARGET_STYLE))
    figure.legend(handles, [*LABELS.values(), "target"], loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle("Evaluation return against environment steps: each seed, and their mean")
    figure.savefig(path)
