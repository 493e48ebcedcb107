"""Users' functions that watch a run, add metrics to it, change its environments, or stop it."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ...envs.host.curriculum import Call, as_saved
from ...utils.errors import InputError
from ...utils.io.files import PathLike, read_json, write_json
from ...utils.references import Reference
from ..policies.trained_policy import TrainedPolicy
from .checkpoints import Checkpoints
from .protocol import OFFLINE_UPDATE

__all__ = ["Report"]

_SAVED_BY_CALLBACK = "saved_by_callback"


@dataclasses.dataclass
class Report:
    """What a callback is given after each row of metrics: an update, or with a replay buffer several.

    Attributes:
        step: the environment steps so far.
        metrics: the row about to be logged. It has `eval/` entries when an evaluation has just run.
        policy: a frozen copy of the current one.
        stop_requested: whether `stop` has been called.
        workdir: the run's directory, which tells a sweep's members apart. An object's `learn` has none.
    """

    step: int
    metrics: Mapping[str, float | None]
    policy: TrainedPolicy
    stop_requested: bool = False
    workdir: Path | None = None
    _call_envs: Callable[[Call], list[Any]] | None = dataclasses.field(default=None, repr=False)

    def stop(self) -> None:
        """Ends the run after this update, with a final evaluation and a checkpoint."""
        self.stop_requested = True

    def save_policy(self, directory: PathLike | None = None) -> Path:
        """Saves the current policy for `load_policy`, `eval`, `export` and `init_from`.

        Args:
            directory: by default `policies/STEP` in the run's. Only a policy that was saved this way is replaced.

        Returns:
            The directory.
        """
        if directory is None and self.workdir is None:
            raise InputError("an object's learn has no directory; pass one, as in report.save_policy('policy')")
        name = f"{self.step}" if self.step else f"offline-{self.metrics.get(OFFLINE_UPDATE)}"
        folder = Path(self.workdir or "", "policies", name) if directory is None else Path(directory).expanduser()
        checkpoints, config = Checkpoints(folder), folder / "config.json"
        earlier = checkpoints.load("latest", only=(_SAVED_BY_CALLBACK,))
        if _SAVED_BY_CALLBACK not in (earlier or ()) and (earlier is not None or config.exists()):
            raise InputError(f"{folder} holds a run, a model or a config.json; save the policy in another directory")
        folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save("latest", {"policy": self.policy.state_dict(), "step": self.step, _SAVED_BY_CALLBACK: True})
        if self.workdir is not None:
            write_json(config, read_json(self.workdir / config.name))
        return folder

    def call_envs(self, name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        """Calls a method of each training environment, or of one of its wrappers. A resumed run calls it again.

        Args:
            name: the method's.
            *arguments, **keywords: numbers, text, arrays, or lists and dicts of them.

        Returns:
            What each one returned.
        """
        return self._reach({"name": name, "arguments": arguments, "keywords": keywords})

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets an attribute that each training environment, or one of its wrappers, has. A resumed run sets it again.

        Args:
            name: the attribute's.
            value: a number, text, an array, or lists and dicts of them.
        """
        self._reach({"name": name, "value": value})

    def get_env_attr(self, name: str) -> list[Any]:
        """Reads an attribute of each training environment.

        Args:
            name: the attribute's.

        Returns:
            A copy of each one's.
        """
        return self._reach({"name": name})

    def _reach(self, call: Call) -> list[Any]:
        if self._call_envs is None:
            raise InputError(f"an object's callback reaches {call['name']} through the model; use model.env.envs")
        return self._call_envs(as_saved(call))


Callback: TypeAlias = Callable[[Report], Mapping[str, float] | None]
"""May return metrics to add to the row."""


class UserCallback(Reference):
    key, expected = "callback", "a function of a pathrl.Report"


def listed_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"callbacks={callbacks!r} is not allowed; pass a list of functions")
    return listed


def run_callbacks(callbacks: Iterable[Callback], row: dict[str, Any], like: Report) -> bool:
    """Gives each a report `like` that, and adds their metrics to `row`. Returns whether one of them asked to stop."""
    stop = False
    for callback in callbacks:
        report = dataclasses.replace(like, metrics=dict(row))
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
