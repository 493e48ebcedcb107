"""Draws curve.png: the training and evaluation returns of a run.

Pillow draws it. A sweep draws one for each member, and Matplotlib takes twenty times as long, after a slow import.
"""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...trainers.drivers.protocol import OFFLINE_UPDATE
from ...utils.errors import one_line
from ...utils.io.files import replacing
from .metrics_log import first_loss, read_points

Points = list[tuple[float, float]]

# In pixels of a picture that is then halved, which smooths its lines.
_SIZE = (1680, 960)
_LEFT, _TOP, _RIGHT, _BOTTOM = 170, 130, 1610, 830
_FONT_SIZE, _GAP, _MARKER_RADIUS = 32, 14, 7
_GRID, _TEXT, _TRAINING, _EVALUATION = range(4)
_COLOURS, _SHADES = np.array([[230, 230, 230], [0, 0, 0], [122, 165, 208], [200, 80, 30]]), 16
_PALETTE = np.linspace(255, _COLOURS, _SHADES, axis=1).astype(np.uint8).tobytes()  # from white to each colour
_MOST_INTERVALS = 7
_SUFFIXES = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k"}


def draw_curve(metrics: Path, target: Path, title: str, offline: bool = False) -> None:
    """A picture is not worth failing a run for, so a failure only warns. `offline` draws against updates."""
    axis, x_label = (OFFLINE_UPDATE, "offline updates") if offline else ("step", "environment steps")
    (training, evaluation), y_label = read_points(metrics, "train/return", "eval/return", axis=axis), "return"
    if offline and not evaluation:
        (training,) = read_points(metrics, y_label := first_loss(metrics), axis=axis)
    try:
        picture = _plot(title, training, evaluation, x_label, y_label)
    except Exception as error:
        warnings.warn(f"cannot draw {target}: {one_line(error)}", stacklevel=2)
        return
    with replacing(target) as temporary:
        picture.save(temporary, "png", compress_level=1)


def _plot(title: str, training: Points, evaluation: Points, x_label: str, y_label: str) -> Any:
    steps, values = zip(*(training + evaluation or [(0, 0)]), strict=True)
    x_ticks, y_ticks = _ticks(0, max(steps)), _ticks(min(values), max(values))
    picture = _axes(title, (*x_ticks,), (*y_ticks,), x_label, y_label).copy()

    def pixels(points: Points) -> Points:
        xs = np.interp([x for x, _ in points], x_ticks[[0, -1]], [_LEFT, _RIGHT])
        ys = np.interp([y for _, y in points], y_ticks[[0, -1]], [_BOTTOM, _TOP])
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    with _pen(picture, _TRAINING) as pen:
        pen.line(pixels(training), 255, 4)
    with _pen(picture, _EVALUATION) as pen:
        pen.line(pixels(evaluation), 255, 5)
        for centre in pixels(evaluation):
            pen.circle(centre, _MARKER_RADIUS, 255)
    return picture


@functools.lru_cache(maxsize=32)
def _axes(title: str, x_ticks: Sequence[float], y_ticks: Sequence[float], x_label: str, y_label: str) -> Any:
    """All but the curves. A sweep's members mostly share them."""
    from PIL import Image, ImageFont  # not before the run's first step

    picture, font = Image.new("P", (_SIZE[0] // 2, _SIZE[1] // 2)), ImageFont.load_default(_FONT_SIZE)
    picture.putpalette(_PALETTE)
    xs, ys = np.linspace(_LEFT, _RIGHT, len(x_ticks)), np.linspace(_BOTTOM, _TOP, len(y_ticks))
    with _pen(picture, _GRID) as pen:
        for line in [[x, _TOP, x, _BOTTOM] for x in xs] + [[_LEFT, y, _RIGHT, y] for y in ys]:
            pen.line(line, 255, 2)
    with _pen(picture, _TEXT) as pen:
        pen.line([_LEFT, _TOP, _LEFT, _BOTTOM, _RIGHT, _BOTTOM], 255, 2)
        for tick, x in zip(x_ticks, xs, strict=True):
            pen.text((x, _BOTTOM + _GAP), _short(tick), 255, font, "mt")
        for tick, y in zip(y_ticks, ys, strict=True):
            pen.text((_LEFT - _GAP, y), _short(tick), 255, font, "rm")
        pen.text(((_LEFT + _RIGHT) / 2, _GAP), title, 255, font, "ma")
        pen.text(((_LEFT + _RIGHT) / 2, _SIZE[1] - _GAP), x_label, 255, font, "md")
        pen.text((_LEFT, _TOP - _GAP), y_label, 255, font, "ld")
    with _pen(picture, _TRAINING) as pen:
        pen.text((_RIGHT - font.getlength("   evaluation"), _TOP - _GAP), "training", 255, font, "rd")
    with _pen(picture, _EVALUATION) as pen:
        pen.text((_RIGHT, _TOP - _GAP), "evaluation", 255, font, "rd")
    return picture


@contextlib.contextmanager
def _pen(picture: Any, colour: int) -> Iterator[Any]:
    """What it draws in 255 goes onto the picture in that colour's shades."""
    from PIL import Image, ImageDraw

    layer = Image.new("L", _SIZE)
    yield ImageDraw.Draw(layer)
    if box := layer.getbbox():
        left, top, right, bottom = box[0] // 2, box[1] // 2, -(-box[2] // 2), -(-box[3] // 2)
        drawn, shades = layer.reduce(2, (2 * left, 2 * top, 2 * right, 2 * bottom)), np.arange(256) * _SHADES // 256
        indices, inked = drawn.point((colour * _SHADES + shades).tolist()), drawn.point((255 * (shades > 0)).tolist())
        picture.paste(Image.frombytes("P", drawn.size, indices.tobytes()), (left, top), inked)


def _ticks(low: float, high: float) -> np.ndarray:
    """Round numbers, evenly spaced, from at most `low` to at least `high`."""
    least = max(high - low, 1e-3 * abs(high)) / _MOST_INTERVALS or 1
    power = 10.0 ** math.floor(math.log10(least))
    stride = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
    first = math.floor(low / stride)
    return np.arange(first, max(math.ceil(high / stride), first + 1) + 1) * stride


def _short(number: float) -> str:
    """As 250k or 1.5M."""
    unit = next((unit for unit in _SUFFIXES if unit <= abs(number) < 1000 * unit), 1)
    return f"{number / unit:.6g}{_SUFFIXES.get(unit, '')}"
