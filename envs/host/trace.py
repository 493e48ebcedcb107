"""Traces of an environment's first steps, replayed to detect that its behaviour has changed."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...utils.errors import InputError, RunError
from ...utils.trees import Tree, tree_copy, tree_leaves, tree_stack, tree_take
from ..base import Envs, Step
from ..spaces.arrays import count_rows
from ..spaces.random_actions import RandomActions
from .curriculum import Call, call_envs, changes

_MOST_CALLS, _MOST_ACTIONS = 1000, 1 << 16
_NUMBERS_KEPT = 16  # of each array of an observation, besides its sum
PARTS = {"rewards": slice(1), "episode ends": slice(1, 2), "observations": slice(2, None)}

# Another processor or library version rounds differently, and chaotic dynamics then drift apart little by little.
_ROUNDING, _JUMP = 1e-5, 1000


class Trace(NamedTuple):
    """The `seeds` of a reset, the `actions [T, N, ...]` after it, and the first environment's `answers [T + 1, ...]`.

    An answer is the reward, 1 for a truncation or 2 for a termination, and some numbers of the observation.
    """

    seeds: list[int]
    actions: Tree
    answers: np.ndarray

    def only(self, parts: Iterable[str]) -> "Trace":
        """With zeros for all but some of `PARTS`."""
        answers = np.zeros_like(self.answers)
        for part in parts:
            answers[:, PARTS[part]] = self.answers[:, PARTS[part]]
        return self._replace(answers=answers)

    def difference(self, later: "Trace") -> str | None:
        """The first way in which `later` departs from this trace, as far as both go."""
        if self.answers.shape[1] != later.answers.shape[1]:
            return "the observations have another shape"
        steps = min(len(self.answers), len(later.answers))
        then, now = self.answers[:steps], later.answers[:steps]
        gaps = abs(then - now) / np.maximum(np.maximum(abs(then), abs(now)).max(0), np.finfo(float).tiny)
        widest = gaps.max(1)
        drift = np.maximum.accumulate(np.concatenate([[0], widest[:-1]]))
        if not (jumps := widest > np.maximum(_ROUNDING, _JUMP * drift)).any():
            return None
        step = jumps.argmax()
        parts = [name for name, columns in PARTS.items() if gaps[step, columns].max() > _ROUNDING]
        detail = f" ({then[step, 0]:.6g} then, {now[step, 0]:.6g} now)" if parts == ["rewards"] else ""
        return f"the same seed and actions give other {' and '.join(parts)} at step {step}{detail}"


class Tracing:
    """`Envs` that keep a `trace` of their first calls. It ends at a second reset or a change from outside.

    A restore drops it.
    """

    def __init__(self, envs: Envs) -> None:
        self._envs, self._seeds, self._actions, self._answers = envs, list[int](), list[Tree](), list[np.ndarray]()
        self.num_envs, self.spaces, self.time_limit = envs.num_envs, envs.spaces, envs.time_limit
        self.observations = envs.observations
        self.step: Callable[[Tree], Step] = self._traced_step
        action_size = envs.num_envs * envs.spaces.coding.blank().size
        self.most_calls = min(_MOST_CALLS, _MOST_ACTIONS // action_size + 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    @property
    def trace(self) -> Trace | None:
        return Trace(self._seeds, tree_stack(self._actions), np.array(self._answers)) if self._actions else None

    def reset(self, seeds: Sequence[int]) -> None:
        self._envs.reset(seeds)
        if self._seeds:
            self.step = self._envs.step
        else:
            self._seeds = list(seeds)
            self._note(Step([0.0], ()))

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        self._actions, self.step = [], self._envs.step
        return self._envs.restore(snapshots, spare_seeds)

    def call(self, call: Call) -> list[Any]:
        if changes(call):
            self.step = self._envs.step
        return call_envs(self._envs, call)

    def _traced_step(self, actions: Tree) -> Step:
        kept = tree_copy(actions)  # an environment may alter the arrays that it is given
        self._note(step := self._envs.step(actions))
        self._actions.append(kept)
        if len(self._actions) == self.most_calls:
            self.step = self._envs.step
        return step

    def _note(self, step: Step) -> None:
        ending = sum(1 + end.terminated for end in step.ends if end.env == 0)
        arrays = [np.ravel(leaf[0]) for leaf in tree_leaves(self.observations)]
        numbers = [part for array in arrays for part in (array[:_NUMBERS_KEPT], [array.sum(dtype=np.float64)])]
        self._answers.append(np.concatenate([[step.rewards[0], ending], *numbers]))


def play_trace(
    envs: Envs, seconds: float, like: Trace | None = None, between: Callable[[], Any] = lambda: None
) -> Trace | None:
    """With the seeds and actions of `like`, or else random ones, for about `seconds`. `between()` precedes each step.

    The trace ends where the environment fails: that is for training to report.
    """
    tracing, count, choose = Tracing(envs), envs.num_envs, RandomActions(envs.spaces, 0)
    if like is not None and len(like.seeds) < count:
        return None
    with contextlib.suppress(InputError, RunError):
        tracing.reset(range(count) if like is None else like.seeds[:count])
        deadline = float("inf")
        for call in range(tracing.most_calls if like is None else count_rows(like.actions)):
            between()
            tracing.step(choose(envs) if like is None else tree_copy(tree_take(like.actions, np.s_[call, :count])))
            deadline = min(deadline, time.monotonic() + seconds)  # from the first step on, which may have compiled
            if time.monotonic() > deadline:
                break
    return tracing.trace
