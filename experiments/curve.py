"""curve.png: the training and evaluation returns of a run.

A helper process draws it. Importing Matplotlib takes about a second, and there it happens on an otherwise idle core.
"""

import base64
import contextlib
import json
import subprocess
import sys
import warnings
from pathlib import Path
from subprocess import PIPE
from typing import Any

from ..utils.files import replacing
from .metrics_log import read_points

_PAINTER = Path(__file__).with_name("curve_painter.py")


class Curve:
    def __init__(self) -> None:
        # A process group of its own keeps Ctrl-C away from it; it ends when its input closes.
        self._painter = subprocess.Popen(
            [sys.executable, "-P", _PAINTER], stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0
        )

    def draw(self, metrics: Path, target: Path, title: str) -> None:
        """A picture is not worth failing a run for, so a failure only warns."""
        request = json.dumps([title, *read_points(metrics, "train/return", "eval/return")])
        painter: Any = self._painter
        with contextlib.suppress(BrokenPipeError):
            painter.stdin.write(request.encode() + b"\n")
            painter.stdin.flush()
        picture = base64.b64decode(painter.stdout.readline())
        if not picture:
            warnings.warn(
                f"cannot draw {target}: {painter.stderr.read().decode(errors='replace')[-300:]}", stacklevel=2
            )
            return
        with replacing(target) as temporary:
            temporary.write_bytes(picture)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._painter:
            self._painter.kill()
