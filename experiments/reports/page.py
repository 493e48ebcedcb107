"""The report as one HTML page, with no script and nothing to fetch."""

import base64
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from ...configs._schema import setting_text
from ...utils.io.files import first_bytes
from .figure import COLOURS
from .groups import Group, Section
from .results import SCORED_EPISODES
from .table import table_cells

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>pathrl report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 70rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere; }
img { width: 100%; margin: 1.5rem 0 .5rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap; }
th { border-bottom: 2px solid #888; }
.swatch { display: inline-block; width: .8em; height: .8em; border-radius: 50%; margin-right: .5em; }
.runs :is(th, td):first-child { text-align: left; }
summary { cursor: pointer; padding: .15rem 0; }
details p, .method { color: #555; font-size: .9rem; }
</style>
<h1>pathrl report</h1>
"""

_METHOD = f"""<p class="method">
Runs that differ only in seed form a group. Groups are ranked by the interquartile mean (IQM) of their final
evaluations, which leaves out the best and the worst quarter of the seeds. A tie goes to the group that learned sooner,
and a group with a failed seed ranks below the rest. Intervals are 95% percentile bootstraps over seeds, and are too
narrow when seeds are few. Wall time includes evaluation, and runs that trained side by side share it.
A monitor log has no evaluations: its return is the mean of its last {SCORED_EPISODES} episodes.
</p>"""


def page(sections: Sequence[Section], pictures: Sequence[bytes]) -> str:
    parts = [_HEAD]
    for section, picture in zip(sections, pictures, strict=True):
        header, *rows = ([escape(cell) for cell in row] for row in table_cells(section))
        for row, colour in zip(rows, COLOURS, strict=False):
            row[0] = f'<span class="swatch" style="background: {colour}"></span>{row[0]}'
        source, name = f"data:image/png;base64,{base64.b64encode(picture).decode()}", escape(section.env)
        parts += [f"<h2>{name}</h2>", _table(header, rows, "ranking")]
        parts += [f'<img alt="Learning curves on {name}, against steps and wall time" src="{source}">']
        parts += [_details(number, group) for number, group in enumerate(section.groups, start=1)]
    return "\n".join([*parts, _METHOD, "</html>\n"])


def is_page(path: Path) -> bool:
    return b"<title>pathrl report</title>" in first_bytes(path, len(_HEAD))


def pictures_in(path: Path) -> list[bytes]:
    found = re.findall(rb'"data:image/png;base64,([\w+/]+=*)"', path.read_bytes())
    return [base64.b64decode(text) for text in found if len(text) % 4 == 0]


def _details(number: int, group: Group) -> str:
    rows = []
    for run in group.runs:
        score = "" if run.score is None else f"{run.score:,.6g}"
        rows.append([escape(run.path.absolute().name), escape(str(run.settings.get("seed", ""))), run.status, score])
    settings = ", ".join(f"{key}={setting_text(value)}" for key, value in group.settings.items())
    runs = _table(["run", "seed", "status", escape(group.runs[0].criterion.name)], rows, "runs")
    return f"<details><summary>{number}. {escape(group.label)}</summary>{runs}<p>{escape(settings)}</p></details>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], style: str) -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    table = f'<table class="{style}"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'
    return f'<div class="scroll">{table}</div>'
