"""curve.png: the training and evaluation returns of a run.

A helper process draws it. Importing Matplotlib takes about a second, and there it happens on an otherwise idle core.
"""

import contextlib
import json
import subprocess
import sys
import warnings
from pathlib import Path
from subprocess import PIPE

from ..utils.files import replacing
from .metrics_log import read_rows

_PAINTER = Path(__file__).with_name("curve_painter.py")


class Curve:
    def __init__(self) -> None:
        # A process group of its own keeps Ctrl-C away from it; it ends when its input closes.
        self._painter = subprocess.Popen(
            [sys.executable, "-P", _PAINTER], stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0
        )

    def draw(self, metrics: Path, target: Path, title: str) -> None:
        """Can be called once. A picture is not worth failing a run for, so a failure only warns."""
        lines: dict[str, list[tuple[int, float]]] = {"train/return": [], "eval/return": []}
        for row in read_rows(metrics):
            for name, points in lines.items():
                if row.get(name) is not None:
                    points.append((row["step"], row[name]))
        picture, errors = self._painter.communicate(json.dumps([title, *lines.values()]).encode())
        if self._painter.returncode:
            warnings.warn(f"cannot draw {target}: {errors.decode(errors='replace')[-300:]}", stacklevel=2)
            return
        with replacing(target) as temporary:
            temporary.write_bytes(picture)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._painter:
            self._painter.kill()
