"""Users' functions that watch a run, add metrics to it, or stop it."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ...utils.errors import InputError
from ..policies.trained_policy import TrainedPolicy

__all__ = ["Report"]


@dataclasses.dataclass
class Report:
    """What a callback is given after each row of metrics: an update, or with a replay buffer several.

    Attributes:
        step: the environment steps so far.
        metrics: the row about to be logged. It has `eval/` entries when an evaluation has just run.
        policy: a frozen copy of the current one.
        stop_requested: whether `stop` has been called.
    """

    step: int
    metrics: Mapping[str, float | None]
    policy: TrainedPolicy
    stop_requested: bool = False

    def stop(self) -> None:
        """Ends the run after this update, with a final evaluation and a checkpoint."""
        self.stop_requested = True


Callback: TypeAlias = Callable[[Report], Mapping[str, float] | None]
"""May return metrics to add to the row."""


def listed_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"callbacks={callbacks!r} is not allowed; pass a list of functions")
    return listed


def run_callbacks(callbacks: Iterable[Callback], step: int, row: dict[str, Any], policy: TrainedPolicy) -> bool:
    """Adds the callbacks' metrics to `row`. Returns whether one of them asked to stop."""
    stop = False
    for callback in callbacks:
        report = Report(step, dict(row), policy)
        added = callback(report)
        name = getattr(callback, "__name__", repr(callback))
        if not isinstance(added, Mapping | None):
            raise InputError(
                f"callback {name} returned {added!r}; return a dict of metrics or None, and call report.stop() to stop"
            )
        for key, value in (added or {}).items():
            number = np.asarray(value).item() if getattr(value, "shape", None) == () else value
            if not isinstance(key, str) or key == "step" or not isinstance(number, numbers.Real):
                raise InputError(
                    f"callback {name} returned {key!r}: {value!r}; give a number, under a name other than 'step'"
                )
            row[key] = number if math.isfinite(number) else None  # JSON has no NaN
        stop |= report.stop_requested
    return stop
