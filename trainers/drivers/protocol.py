"""What the training loop needs from a driver, and what both drivers do alike."""

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import jax
import numpy as np

from ...utils.arrays import Array
from ...utils.errors import InputError, RunError
from ...utils.pytrees import from_named, named_leaves, named_shapes
from ...utils.trees import Tree, all_finite
from ..algorithm import Algorithm
from ..learning.centring import Centring
from ..policies.trained_policy import TrainedPolicy

Row: TypeAlias = dict[str, Any]

CHUNK_SECONDS = 0.5
"""Of a call that makes many updates: long enough to hide its cost, and short enough for a progress bar and Ctrl-C."""

OFFLINE_UPDATE = "offline_update"
"""In the rows of offline updates, which are all at step 0, this key counts them from 1."""


class Goal(NamedTuple):
    """Train from the update at step `start` until the first at or past `step`. Schedules end at `schedule_steps`.

    With `one_row`, stop as soon as there is a row of metrics. If `offline`, no step is taken and `step` counts updates.
    """

    start: int
    step: int
    schedule_steps: int
    one_row: bool = False
    offline: bool = False


class Advance(NamedTuple):
    """Each new row's step and metrics, and what stopped the run after them, if anything did."""

    rows: list[tuple[int, Row]]
    error: RunError | None = None


class Learner(abc.ABC):
    """One run inside a driver, and the record that a checkpoint keeps of it. A back end adds the key `SOURCE`."""

    SOURCE: ClassVar[str]
    algorithm: Algorithm
    centring: Centring
    num_envs: int
    updates = 0

    @property
    @abc.abstractmethod
    def steps(self) -> int: ...

    @property
    @abc.abstractmethod
    def policy(self) -> TrainedPolicy:
        """A frozen copy of the current one."""

    @property
    @abc.abstractmethod
    def state(self) -> Any:
        """The algorithm's, as NumPy arrays."""

    @state.setter
    @abc.abstractmethod
    def state(self, state: Any) -> None: ...

    @abc.abstractmethod
    def start_from(self, policy: TrainedPolicy) -> None:
        """Before any training, takes over this policy."""

    @abc.abstractmethod
    def _experience(self) -> dict[str, Tree]:
        """The back end's own keys of a checkpoint."""

    @abc.abstractmethod
    def _restore(self, state: Any, saved: Mapping[str, Any]) -> None: ...

    def record(self) -> dict[str, Tree]:
        """What has been learned, without the experience that it was learned from."""
        counts = {"step": self.steps, "updates": self.updates, "num_envs": self.num_envs}
        return {"policy": self.policy.state_dict(), "learner": named_leaves(self.state)} | counts

    def state_dict(self) -> dict[str, Tree]:
        return self.record() | self._experience()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """InputError, before any change, if `saved` is from other environments or another kind of learner."""
        fix = "use the same environment, or another directory"
        if self.SOURCE not in saved:
            raise InputError(f"only one of the checkpoint and this run is of a compiled environment; {fix}")
        ours = self.num_envs, self.algorithm.policy.spaces
        theirs = saved["num_envs"], TrainedPolicy.from_state_dict(saved["policy"]).spaces
        if theirs != ours:
            raise InputError(
                f"the checkpoint is for {theirs[0]} environments with {theirs[1]}, not {ours[0]} with {ours[1]}; {fix}"
            )
        if named_shapes(like := self.state) != named_shapes(saved["learner"]):
            raise InputError(
                "the checkpoint holds other networks or optimisers; use the same settings, or another directory"
            )
        self._restore(from_named(like, saved["learner"]), saved)
        self.updates = saved["updates"]

    def _stamped(self, row: Row, goal: Goal) -> tuple[int, Row]:
        """A row that ends with the latest update."""
        return self.steps, {OFFLINE_UPDATE: self.updates} | row if goal.offline else row


class Driver(Protocol):
    """Trains one run, or several side by side. Every sequence has an entry for each of `learners`."""

    @property
    def learners(self) -> Sequence[Learner]: ...

    def finish_compiling(self) -> float:
        """Waits for what compiles in the background. Returns the seconds since compiling began."""

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> Iterator[list[Advance]]:
        """Trains towards the goals and never past one, and yields often. How it cuts the work up changes no result.

        It may train on while it yields, so the learners' states are valid only once it has ended.
        """


def checked_metrics(metrics: Mapping[str, Array], state: Tree, update: int, step: int) -> Row:
    """`metrics` as Python numbers. RunError if one of them, or anything in `state`, is not finite."""
    row = {name: np.asarray(value).item() for name, value in metrics.items()}
    broken = [name for name, value in row.items() if not math.isfinite(value)]
    if broken or not all(all_finite(np.asarray(leaf)) for leaf in jax.tree.leaves(state)):
        raise diverged(update, step, broken)
    return row


class Divergence(RunError):
    """Learning itself went wrong, so resuming with the same settings would only repeat it."""


def diverged(update: int, step: int, broken_metrics: Iterable[str]) -> Divergence:
    return Divergence(
        f"update {update} (step {step} of the run) gave non-finite {', '.join(broken_metrics) or 'parameters'}; "
        "lower the learning rates, and leave the normalisers and their clip on"
    )
