"""One episode: step by step as a `Trajectory`, or as the arrays of a `Path`."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..utils.trees import Tree, tree_stack, tree_take

__all__ = ["Path", "TimeStep", "Trajectory"]


class TimeStep(NamedTuple):
    """One moment of an episode.

    Attributes:
        observation: the state that was reached.
        done: whether the episode ends here.
        raw_reward, processed_reward: received on arriving at `observation`, before and after any shaping.
        action, info: these belong to leaving `observation`.
        truncated: whether a done episode was cut short, and did not terminate.
    """

    observation: Any = None
    done: bool = False
    raw_reward: Any = None
    processed_reward: Any = None
    action: Any = None
    info: Any = None
    truncated: bool = False


class _PathFields(NamedTuple):
    observations: Tree
    actions: Tree
    rewards: np.ndarray
    terminated: bool = False
    logps: np.ndarray | None = None


class Path(_PathFields):
    """An episode of T steps, as arrays. `len(path)` is T, and `path[5:25]` is the path of those steps.

    Attributes:
        observations: a tree of arrays `[T + 1, ...]`, with the final observation.
        actions: a tree of arrays `[T, ...]`.
        rewards: `[T]`, each earned by the action in the same row.
        terminated: whether the last observation is a terminal state; if not, the path was cut short.
        logps: `[T, ...]`, the actions' log-probabilities, or None.

    Examples:
        >>> path = Path(np.arange(4), actions=np.zeros(3), rewards=np.ones(3), terminated=True)
        >>> len(path), path[:2].observations.tolist(), path[:2].terminated, path[1:].terminated
        (3, [0, 1, 2], False, True)
    """

    __slots__ = ()

    def __len__(self) -> int:
        return len(self.rewards)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, steps: Any) -> "Path":
        if not isinstance(steps, slice) or steps.step not in (None, 1) or np.ndim(self.rewards) != 1:
            raise TypeError(
                f"one path takes a slice of consecutive steps, such as path[5:25], and not {steps!r}; for anything "
                "else, index a field, as in path.rewards[5]"
            )
        start, stop, _ = steps.indices(len(self))
        stop = max(start, stop)
        actions, rewards, logps = tree_take((self.actions, self.rewards, self.logps), slice(start, stop))
        observations = tree_take(self.observations, slice(start, stop + 1))
        return Path(observations, actions, rewards, bool(self.terminated) and stop == len(self), logps)

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> "Path":  # type: ignore[override]
        """A named tuple's own would take `len` for the number of fields."""
        return cls(*iterable)


class Trajectory:
    """An episode that is built step by step. What is added is copied, since environments reuse their arrays.

    Args:
        time_steps: `TimeStep`s to start with. Shapes below call their number n.

    Examples:
        >>> trajectory = Trajectory()
        >>> trajectory.add_time_step(observation=[0.0])
        >>> trajectory.change_last_time_step(action=1)
        >>> trajectory.add_time_step(observation=[0.5], processed_reward=2.0, done=True)
        >>> trajectory.observations_np.shape, trajectory.actions_np.tolist(), trajectory.rewards_np.tolist()
        ((2, 1), [1], [2.0])
    """

    def __init__(self, time_steps: Iterable[TimeStep] | None = None) -> None:
        self._time_steps = [] if time_steps is None else list(time_steps)

    @classmethod
    def from_path(cls, path: Path) -> "Trajectory":
        """Unrolls a `Path`.

        Args:
            path: of T steps. Its rewards serve as both raw and processed.

        Returns:
            A trajectory of T + 1 time steps.
        """
        trajectory = cls()
        trajectory.add_time_step(observation=tree_take(path.observations, 0))
        for t, reward in enumerate(path.rewards):
            trajectory.change_last_time_step(action=tree_take(path.actions, t))
            observation = tree_take(path.observations, t + 1)
            trajectory.add_time_step(observation=observation, raw_reward=reward, processed_reward=reward)
        trajectory.change_last_time_step(done=True, truncated=not path.terminated)
        return trajectory

    def __repr__(self) -> str:
        return f"Trajectory({self.num_time_steps} time steps, done={self.done})"

    def add_time_step(self, **fields: Any) -> None:
        """Appends a time step.

        Args:
            **fields: those of a `TimeStep`, which are copied.
        """
        self._time_steps.append(TimeStep(**copy.deepcopy(fields)))

    def change_last_time_step(self, **fields: Any) -> None:
        """Replaces fields of the newest time step, as when its action has been chosen.

        Args:
            **fields: those of a `TimeStep`, which are copied.
        """
        self._time_steps[-1] = self.last_time_step._replace(**copy.deepcopy(fields))

    @property
    def time_steps(self) -> list[TimeStep]:
        """Every `TimeStep`, oldest first."""
        return self._time_steps

    @property
    def num_time_steps(self) -> int:
        """n: one more than the number of actions."""
        return len(self._time_steps)

    @property
    def last_time_step(self) -> TimeStep:
        """The newest `TimeStep`. ValueError if there is none."""
        if not self._time_steps:
            raise ValueError("the trajectory is empty; call add_time_step first")
        return self._time_steps[-1]

    @property
    def is_active(self) -> bool:
        """Whether there is a time step yet."""
        return bool(self._time_steps)

    @property
    def done(self) -> bool:
        """Whether the newest time step ends the episode."""
        return self.is_active and bool(self.last_time_step.done)

    @property
    def reward(self) -> tuple[float, float]:
        """The sums of the raw and of the processed rewards."""
        return (
            sum(step.raw_reward for step in self._time_steps if step.raw_reward is not None),
            sum(step.processed_reward for step in self._time_steps if step.processed_reward is not None),
        )

    @property
    def observations_np(self) -> Tree:
        """`[n, ...]`."""
        return _stack("observation", self._time_steps)

    @property
    def actions_np(self) -> Tree:
        """`[n - 1, ...]`, without the last step."""
        return _stack("action", self._time_steps[:-1])

    @property
    def rewards_np(self) -> np.ndarray:
        """Processed rewards `[n - 1]`, without the first step."""
        return np.array([step.processed_reward for step in self._time_steps[1:]])

    @property
    def raw_rewards_np(self) -> np.ndarray:
        """`[n - 1]`, without the first step."""
        return np.array([step.raw_reward for step in self._time_steps[1:]])

    @property
    def info_np(self) -> dict[str, Tree] | None:
        """An array `[n - 1, ...]` for each key that every step but the last has; None without infos."""
        infos = [step.info or {} for step in self._time_steps[:-1]]
        if not any(infos):
            return None
        shared = [key for key in infos[0] if all(key in info for info in infos)]
        return {key: tree_stack([info[key] for info in infos]) for key in shared}

    @property
    def as_numpy(self) -> tuple[Tree, Tree, np.ndarray, np.ndarray, dict[str, Tree] | None]:
        """`(observations, actions, rewards, raw_rewards, info)`."""
        return self.observations_np, self.actions_np, self.rewards_np, self.raw_rewards_np, self.info_np


def _stack(field: str, steps: Sequence[TimeStep]) -> Tree:
    items = [getattr(step, field) for step in steps]
    if all(item is None for item in items):
        return np.array(items)
    try:
        return tree_stack(items)
    except ValueError as error:
        raise ValueError(f"every time step needs an {field} of the same shape: {error}") from error
