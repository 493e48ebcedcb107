"""A worker's record of where it is, so that a hang or a crash can be reported."""

import faulthandler
import itertools
import mmap
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

from ...faults import is_ours, place
from ..single import SingleEnv

_STACK_SECONDS, _LULL_SECONDS = 1.0, 0.1
_CALLS, _ENV, _STEP = range(3)
_RECORD_BYTES = 3 * 8


class WorkerStatus:
    """The parent's view. `file` starts with the record, and the worker appends its stack when it is asked."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.file.write(bytes(_RECORD_BYTES))
        self._record = _mapped(self.file.fileno())

    @property
    def calls(self) -> int:
        return self._record[_CALLS]

    @property
    def place(self) -> str:
        return place(self._record[_ENV], self._record[_STEP]) if self.calls else "while it was starting"

    def stack_of(self, worker: subprocess.Popen[bytes]) -> str:
        """The user's part of the worker's stack, on lines of its own; empty if the worker does not give it."""
        worker.send_signal(signal.SIGUSR1)
        text, before, deadline = b"", b"", time.monotonic() + _STACK_SECONDS
        while (not text or text != before) and time.monotonic() < deadline:
            time.sleep(_LULL_SECONDS)
            text, before = os.pread(self.file.fileno(), 1 << 16, _RECORD_BYTES), text
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', text.decode(errors="replace"))  # the latest first
        theirs = list(itertools.takewhile(lambda frame: not is_ours(frame[0]), frames))
        lines = [f'\n  File "{file}", line {line}, in {name}' for file, line, name in reversed(theirs)]
        return "\nTraceback (most recent call last):" + "".join(lines) if lines else ""


class StatusWriter:
    """The worker's view of the same file. `faulthandler` answers even while compiled code holds the interpreter."""

    def __init__(self, descriptor: int) -> None:
        self._record = _mapped(descriptor)
        faulthandler.register(signal.SIGUSR1, descriptor, all_threads=False)

    def follow(self, number: int, env: SingleEnv) -> None:
        """Records every `reset` and `step` of the environment with this number."""
        for name, stepped in (("reset_with_info", None), ("step", env)):
            setattr(env, name, self._recording(getattr(env, name), number, stepped))

    def _recording(self, call: Callable[..., Any], number: int, stepped: SingleEnv | None) -> Callable[..., Any]:
        record = self._record

        def recorded(*arguments: Any) -> Any:
            record[_CALLS] += 1
            record[_ENV], record[_STEP] = number, stepped.steps + 1 if stepped else 0
            return call(*arguments)

        return recorded


def _mapped(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, _RECORD_BYTES)).cast("q")
